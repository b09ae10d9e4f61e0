//! Copy tests that check every byte. `hostalloc copy-test` runs them from the command line.
//!
//! The data is a seeded pattern that depends on position. Each destination is poisoned first, so
//! that every byte differs from what should arrive, and has guard bytes on both sides.
//!
//! ```
//! use hostalloc::copy::{Options, Outcome, Test};
//!
//! let mut options = Options::default();
//! options.size_bytes = 1 << 20;
//! let report = Test::RoundTrip.run(&options)?;
//! println!("{report}");
//! assert!(matches!(report.outcome, Outcome::Passed));
//! # Ok::<(), hostalloc::Error>(())
//! ```

mod churn;
mod file;
mod guarded;
pub(crate) mod pattern;
mod peer;
#[cfg(test)]
mod planted_faults;
mod report;
mod round_trip;
mod run;
pub(crate) mod test;

pub use report::{Failure, Mismatch, Outcome, Report};
pub use test::{Options, Test};
