//! Stored figures.

pub use hostalloc_protocol::record::Outcome;

pub use crate::testing::records::{
    End, Open, in_this_binary, profile_of, series_of, start, start_process,
};
