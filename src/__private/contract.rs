//! What the attribute expands to.

pub use crate::testing::contract::{NoLeaks, Test, returned, run};
