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

mod allocator;

#[cfg(feature = "macros")]
mod testing;

#[cfg(feature = "device")]
mod gpu;

pub use allocator::admission::{Refusal, RefusalKind};
pub use allocator::api::{
    Block, Reservation, Stats, bytes_available, bytes_in_use, check, live_blocks, peak_bytes,
    reserve, stats, try_vec, try_zeroed_vec,
};
pub use allocator::api::{Scope, ScopeBuilder, excuse_leaks, sweep_failures};
pub use allocator::heap::HostAlloc;
pub use allocator::sites::Leaks;
#[cfg(feature = "device")]
pub use gpu::pinned::{Backend, DeviceGuard, Error, PinnedBuffer, trim_pinned};
#[cfg(feature = "device")]
pub use gpu::{copy, device};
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

#[doc(hidden)]
pub mod __private;
