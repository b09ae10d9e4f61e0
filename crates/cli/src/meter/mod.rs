//! Measures the real memory that a tree of processes holds. `docs/memory.md` says what counts.

mod files;
mod kernel;
mod member;
mod outsiders;
pub mod pace;
pub mod procfs;
mod sightings;
mod spike;
mod tmpfs;
pub mod tree;

pub use kernel::uptime;
