//! `hostalloc report` and `hostalloc doctor`, run as users run them.

mod bad_input;
mod baseline;
mod formats;
mod support;

#[global_allocator]
static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();
