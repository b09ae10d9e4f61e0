//! Starting a child, hearing from it and judging it.

pub use crate::allocator::channel::{Bound, Counted, Null};
pub use crate::testing::contract::command::{target_runner, through_target_runner};
pub use crate::testing::contract::{
    Ending, Harness, Link, Progress, Report, Told, Verdict, advice, judge,
};
