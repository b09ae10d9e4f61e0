//! Devices, their memory and their streams, on CUDA, HIP, Ascend or a software device.
//!
//! Vendor libraries load at run time, so one binary builds with no toolkit and runs anywhere.
//! Every call makes its own device current and puts the thread's context back afterwards.
//!
//! ```
//! use hostalloc::device::{DeviceBuffer, Stream};
//! use hostalloc::{Backend, PinnedBuffer};
//!
//! let device = Backend::selected()?.device(0)?;
//! let stream = Stream::new(device)?;
//! let mut pinned = PinnedBuffer::<u32>::zeroed(1024)?;
//! pinned[7] = 42;
//!
//! let on_device = DeviceBuffer::zeroed(device, 4096)?;
//! let (_pinned, on_device) = stream.copy(pinned, on_device)?.wait()?;
//!
//! let mut word = [0_u32];
//! on_device.read(7 * 4, &mut word)?;
//! assert_eq!(word, [42]);
//! # Ok::<(), hostalloc::Error>(())
//! ```

mod accelerator;
mod backend;
mod buffer;
#[cfg(target_os = "linux")]
pub(crate) mod cufile;
pub(crate) mod driver;
mod drivers;
mod error;
mod guard;
mod library;
pub(crate) mod mapping;
mod runtime;
pub(crate) mod stream;
mod transfer;

pub use accelerator::Device;
pub use backend::Backend;
pub use buffer::DeviceBuffer;
pub use error::{Error, ErrorKind};
pub use guard::DeviceGuard;
pub use stream::{Memory, Stream};
pub use transfer::{NotStarted, Transfer};

#[cfg(test)]
pub(crate) use drivers::faulty;

/// The alignment that direct I/O and ACL ask for, whatever the size of a page.
pub(crate) const IO_ALIGNMENT: usize = 4 << 10;
