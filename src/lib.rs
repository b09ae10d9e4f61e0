//! A host-memory accounting allocator for tests: one greedy test costs one test, and says why.
//!
//! ```
//! #[global_allocator]
//! static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();
//!
//! fn main() {
//!     match hostalloc::try_zeroed_vec::<f32>(1 << 30) {
//!         Ok(_matrix) => println!("{} bytes in use", hostalloc::bytes_in_use()),
//!         Err(refusal) => println!("{refusal}"),
//!     }
//! }
//! ```
//!
//! Large requests are checked against the memory really free, cgroups included, and against
//! `HOSTALLOC_LIMIT` (`8G`, `80%`). The package's `env.example` lists every setting, and its `docs`
//! folder is the manual.
//!
//! | To | See |
//! |---|---|
//! | Install the allocator | [`HostAlloc`] |
//! | Ask what is in use | [`bytes_in_use`], [`stats`], [`live_blocks`] |
//! | Get a [`Refusal`] and not an abort | [`try_vec`], [`reserve`], [`check`] |
//! | Count one piece of work | [`Scope`] |
//! | Test error paths | [`sweep_failures`] |
#![cfg_attr(
    feature = "macros",
    doc = "| Give a test a memory contract | [`macro@test`] |"
)]
#![cfg_attr(
    feature = "device",
    doc = "| Feed and check GPU copies | [`PinnedBuffer`], [`device`], [`copy`] |"
)]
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
/// A `#[test]` with a memory contract.
///
/// ```
/// #[hostalloc::test(needs = "6GiB", limit = "8GiB", no_leaks)]
/// fn fills_a_large_matrix() -> Result<(), hostalloc::Refusal> {
///     let matrix = hostalloc::try_vec(1.0f32, 1 << 30)?;
///     assert!(matrix.iter().all(|&element| element == 1.0));
///     Ok(())
/// }
/// ```
///
/// A bad argument is a compile error:
///
/// ```compile_fail
/// #[hostalloc::test(limit = "lots")]
/// fn vague() {}
/// ```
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
    #[cfg(feature = "device")]
    pub use crate::copy::pattern::Pattern;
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
