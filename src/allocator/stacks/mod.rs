//! Call stacks as addresses, and the bytes that each holds.
//!
//! A [`Profile`] samples a scope's blocks and keeps a [`Picture`] of its peak. [`Traces`] has the
//! stack of every block that is traced for leaks. Both are plain data of bounded size, for the
//! ledger to keep under its lock. Nothing here allocates from the heap.
//!
//! Each thread holds a [`Gap`], and leaves its fast path when it has allocated the gap's `bytes`,
//! or grown by its `growth`. If the gap `takes` the block, the thread captures its stack, with no
//! lock held, and `add`s it. Either way the profile then `observe`s the live bytes, and gives the
//! `next_gap`.

mod modules;
#[cfg_attr(not(feature = "macros"), expect(dead_code))]
mod picture;
mod profile;
mod selector;
mod table;
#[cfg(test)]
mod tests;
mod timeline;

pub use crate::os::stack::Stack;
pub use picture::{Picture, SharedPicture};
pub use profile::{Profile, Sample};
pub use selector::Gap;
pub use table::{SiteId, Traces};
