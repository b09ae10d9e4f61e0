//! The operating system, reached without allocating.

mod cancellation;
pub mod code;
pub mod env;
#[cfg(all(windows, feature = "macros"))]
mod job;
pub mod lock;
pub mod memory;
pub mod pages;
#[cfg(feature = "macros")]
pub mod process;
pub mod stack;
pub mod std_library;
mod stderr;
pub mod sync;
mod text;
pub mod thread;
pub mod time;

pub use cancellation::uncancelled;
pub use hostalloc_size::Bytes;
pub(crate) use stderr::debug_assert_nounwind;
pub use stderr::{RepeatCap, WarnOnce, die, exit_now, say};
pub use text::Text;
