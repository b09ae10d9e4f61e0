//! Measures the real memory that a tree of processes holds.

pub mod pace;
pub mod procfs;
pub mod tree;
