//! The GPU side: drivers, pinned buffers and the copy tests.

// The layers, from the bottom. Each imports only those listed before it.
pub mod device;

pub mod pinned;

pub mod copy;
