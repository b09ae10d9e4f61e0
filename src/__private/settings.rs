//! The settings and their table.

#[cfg(feature = "macros")]
pub use crate::settings::INBOX_VARIABLE;
pub use crate::settings::{Amount, OnSkip, Setting, Settings, TABLE, get};
