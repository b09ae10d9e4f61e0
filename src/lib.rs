//! A host-memory accounting allocator for tests.

#![deny(unsafe_code)]

#[cfg(feature = "device")]
pub mod copy;
#[cfg(feature = "device")]
pub mod device;
#[cfg(feature = "device")]
mod pinned;
mod testing;

#[cfg(feature = "device")]
pub use pinned::*;

/// Shared with the macro, the command and the C interface. Not part of the API.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "macros")]
    pub use crate::testing::{budget, records};
}
