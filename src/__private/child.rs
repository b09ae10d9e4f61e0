//! Starting a child, and hearing from it.

pub use crate::testing::contract::command::{target_runner, through_target_runner};
pub use crate::testing::contract::{Link, advice};
