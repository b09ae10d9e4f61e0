//! hostalloc for C and C++. `include/hostalloc.h` declares and documents every function.
//!
//! No global allocator is installed here, so only the client's blocks count.

mod boundary;
mod counting;
mod heap;
mod pinned;
mod shortage;
mod skips;
mod startup;
mod testing;
