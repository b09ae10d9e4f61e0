//! A host-memory accounting allocator for tests.

#![deny(unsafe_code)]

// The layers, from the bottom. Each imports only those listed before it.
mod os;

mod settings;

mod ledger;

mod admission;

mod allocator;

mod api;

mod testing;

#[cfg(feature = "device")]
pub mod device;

#[cfg(feature = "device")]
mod pinned;

#[cfg(feature = "device")]
pub mod copy;

pub use admission::{Refusal, RefusalKind};
pub use allocator::HostAlloc;
pub use api::{
    Block, Reservation, Stats, bytes_available, bytes_in_use, check, live_blocks, peak_bytes,
    reserve, stats, try_vec, try_zeroed_vec,
};
#[cfg(feature = "macros")]
pub use hostalloc_macros::test;
#[cfg(feature = "device")]
pub use pinned::{Backend, DeviceGuard, Error, PinnedBuffer, trim_pinned};
pub use testing::{Leaks, Scope, ScopeBuilder, excuse_leaks, sweep_failures};

/// Shared with the macro, the command and the C interface. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::admission::{limit, resolve};
    pub use crate::allocator::foreign;
    pub use crate::os::{Bytes, Text, say};
    pub use crate::settings::parse_size;
    #[cfg(feature = "macros")]
    pub use crate::testing::{budget, records, runner};

    pub mod memory {
        pub use crate::os::memory::*;
    }

    pub mod settings {
        pub use crate::settings::*;
    }
}
