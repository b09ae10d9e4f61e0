//! The lines that hold memory.

pub use crate::allocator::sites::line::{Frame, Line, by_place};
pub use crate::allocator::sites::peak::Peak;
