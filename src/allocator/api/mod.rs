//! The queries and fallible calls at the crate's root.

mod blocks;
mod fallible;
mod installed;
mod scope;
mod stats;
mod sweep;

pub use blocks::{Block, live_blocks};
pub use fallible::{Reservation, check, reserve, try_vec, try_zeroed_vec};
#[cfg(feature = "macros")]
pub use installed::HOW_TO_INSTALL;
pub use installed::{is_installed, warn_unless_installed};
pub use scope::{Scope, ScopeBuilder, excuse_leaks};
pub use stats::{Stats, bytes_available, bytes_in_use, peak_bytes, stats};
pub use sweep::sweep_failures;
