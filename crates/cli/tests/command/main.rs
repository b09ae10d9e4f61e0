//! `hostalloc report` and `hostalloc doctor`, run as users run them.

mod bad_input;
mod baseline;
mod doctor;
mod explanations;
mod fixtures;
mod formats;
mod gate;
mod identity;
mod runners;
mod sampled;
mod saving;
mod support;
#[cfg(not(target_os = "linux"))]
mod unwatched;

#[global_allocator]
static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();
