//! The allocator: it counts every block, and refuses the requests that do not fit.

// The layers, from the bottom. Each imports only those listed before it.
pub mod stacks;

pub mod channel;

pub mod map;

pub mod thread;

pub mod ledger;

pub mod admission;

pub mod heap;

pub mod sites;

pub mod api;
