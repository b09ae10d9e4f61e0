//! Test support: the shared budget, the records and `#[hostalloc::test]`.

// The layers, from the bottom. Each imports only those listed before it.
pub mod budget;

pub mod records;

pub mod contract;
