//! Stored figures.

pub use crate::testing::records::{
    End, Key, Open, Outcome, format, profile_of, series_of, shortened, start, start_process,
    without_hash,
};
