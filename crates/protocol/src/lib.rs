//! What a test's process and the process that started it have in common.
//!
//! It is plain data and pure functions, for `hostalloc` and its command. It is not for other use.

#![forbid(unsafe_code)]

#[cfg(feature = "serde")]
mod cause;
#[cfg(feature = "serde")]
mod id;
#[cfg(feature = "serde")]
pub mod judge;
pub mod line;
#[cfg(feature = "serde")]
pub mod record;
pub mod refusal;

#[cfg(feature = "serde")]
pub use cause::{Breach, Cause, Limit, Moment};
pub use hostalloc_size::Bytes;
#[cfg(feature = "serde")]
pub use id::{TestId, without_hash};

/// The runner sets this for every process whose memory it measures. It has the tokens of the watched
/// tests around the process, outermost first and with commas between.
pub const WATCHED_VARIABLE: &str = "__HOSTALLOC_WATCHED";
