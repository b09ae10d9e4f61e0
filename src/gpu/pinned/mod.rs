//! Page-locked host memory that is admitted, counted and pooled.
//!
//! A buffer is a slot of a slab, and a slab is one pinned region. `sizes` says what a request
//! takes, `slabs` tracks what is free, and `pool` joins them to admission and to the drivers.
//!
//! Unpinning waits for the device, and is forbidden in a stream's callback. So neither a free nor
//! the global allocator calls a driver: they wake the pool's own thread, which is in `cache`.

mod buffer;
mod cache;
#[cfg(feature = "cudarc-0-19")]
mod cudarc;
pub(crate) mod parallel;
mod pool;
mod region;
mod sizes;
mod slabs;
mod worker;

pub use crate::gpu::device::{Backend, DeviceGuard, Error};
pub use buffer::PinnedBuffer;
pub use pool::trim_pinned;
