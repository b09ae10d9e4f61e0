//! Decides whether a request may have its memory, and lends credit for the next ones. Nothing here
//! allocates, except sysinfo on systems other than Linux and Windows.

mod announce;
mod backtraces;
mod bounds;
mod charge;
mod exhaustion;
pub mod fallible;
mod grant;
mod headroom;
mod lending;
pub mod policy;
mod reclaim;
mod refusal;
mod sampling;

pub use announce::{announce, announce_null, refusals};
pub use bounds::{Checks, available, check};
pub use charge::{Charge, ChargeKind};
pub use grant::{Grant, MemoryRequest};
pub use lending::{lend, lend_after_free};
#[cfg(feature = "macros")]
pub use policy::most_possible_bytes;
pub use policy::{limit, resolve};
pub use reclaim::reclaim;
#[cfg(feature = "device")]
pub use reclaim::set_reclaimer;
#[cfg(feature = "macros")]
pub use refusal::Shortage;
pub use refusal::{Refusal, RefusalKind};

#[cfg(feature = "macros")]
pub use crate::allocator::ledger::context::as_user;
pub use crate::allocator::ledger::context::internal;
