//! The operating system, reached without allocating.

pub mod env;
pub mod lock;
pub mod memory;
pub mod pages;
#[cfg(feature = "macros")]
pub mod stack;
mod stderr;
pub mod sync;
mod text;
pub mod thread;
pub mod time;

pub use stderr::{RepeatCap, WarnOnce, exit_now, say, write_line};
pub use text::{Bytes, Text};
