//! What is live, how much it is, and whose it is. Nothing here allocates from the heap.
//!
//! A thread holds a *lane* while it works on the ledger, and takes the ledger's other locks only
//! then. Freezing the lanes therefore stops every change, for a walk, a trim or a `fork`.

pub mod access;
pub mod context;
mod lanes;
pub mod map;
pub mod owner;
mod record;
pub mod registry;
pub mod shortcut;
#[cfg(feature = "macros")]
pub mod sites;
mod tally;
pub mod totals;

pub use record::{OwnerId, Record, SiteId};
