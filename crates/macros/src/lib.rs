//! The test attribute of hostalloc.
