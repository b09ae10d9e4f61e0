//! The queries and fallible calls at the crate's root.

mod blocks;
mod fallible;
mod installed;
mod stats;

pub use blocks::{Block, live_blocks};
pub use fallible::{Reservation, check, reserve, try_vec, try_zeroed_vec};
pub use installed::{HOW_TO_INSTALL, is_installed, warn_unless_installed};
pub use stats::{Stats, bytes_available, bytes_in_use, peak_bytes, stats};
