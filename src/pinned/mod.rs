//! Pinned buffers.
