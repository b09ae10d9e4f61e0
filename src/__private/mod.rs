//! Shared with the macro, the command and the C interface. Not part of the API.

#[cfg(feature = "macros")]
pub mod budget;
#[cfg(feature = "macros")]
pub mod child;
#[cfg(feature = "macros")]
pub mod contract;
#[cfg(feature = "device")]
pub mod copy;
pub mod memory;
#[cfg(feature = "macros")]
pub mod records;
pub mod settings;
#[cfg(feature = "macros")]
pub mod sites;

pub use crate::allocator::admission::{limit, resolve};
pub use crate::allocator::heap::foreign;
pub use crate::allocator::ledger::{process_figures, recalls};
pub use crate::allocator::stacks::{Picture, SharedPicture};
#[cfg(feature = "macros")]
pub use crate::os::process::{Tie, tie};
pub use crate::os::{Bytes, Text, say, uncancelled};
pub use crate::settings::parse_size;
