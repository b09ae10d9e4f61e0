//! The lines that hold memory.

pub use crate::allocator::sites::peak::Peak;
