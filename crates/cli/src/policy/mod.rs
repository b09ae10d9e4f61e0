//! What starts, what stops, and who is to blame. Nothing here does I/O or reads a clock.

pub mod batch;
pub mod blame;
pub mod limit;
pub mod margins;
pub mod schedule;
#[cfg(test)]
mod simulation;

/// A test that holds less is not worth a share, a place in the history or a mention.
pub const SMALL_BYTES: usize = 16 << 20;
