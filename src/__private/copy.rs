//! The copy tests' insides.

pub use crate::gpu::copy::pattern::Pattern;
pub use crate::gpu::copy::test::{check_options, run_with_progress};
