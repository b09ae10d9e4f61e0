//! Turns stacks into source lines: those that held the peak, and those that leaked.

mod leaks;
mod naming;
#[cfg(feature = "macros")]
pub mod peak;

use hostalloc_protocol::line;
pub use leaks::Leaks;
#[cfg(feature = "macros")]
pub use peak::Peak;
