//! Turns stacks into source lines: those that held the peak, and those that leaked.

mod leaks;
#[cfg_attr(not(feature = "macros"), expect(dead_code))]
pub mod line;
mod naming;
#[cfg(feature = "macros")]
pub mod peak;

pub use leaks::Leaks;
#[cfg(feature = "macros")]
pub use peak::Peak;
