//! Page-locked host memory that is admitted, counted and pooled.
//!
//! A buffer is a slot of a slab, and a slab is one pinned region. No driver is called under the
//! pool's lock, and the global allocator never calls the pool.

mod buffer;
#[cfg(feature = "cudarc-0-19")]
mod cudarc;
pub(crate) mod parallel;
mod pool;
mod region;
mod slabs;

pub use crate::device::{Backend, DeviceGuard, Error};
pub use buffer::PinnedBuffer;
pub use pool::trim_pinned;
