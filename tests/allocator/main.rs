//! The allocator as the global one, through the public API.

#[path = "../support/child.rs"]
mod child;
#[cfg(all(target_os = "linux", feature = "macros"))]
#[path = "../support/subjects.rs"]
mod subjects;

mod admission;
mod credit;
mod fill;
mod fork_handlers;
mod large_credit;
#[cfg(all(target_os = "linux", feature = "macros"))]
mod linking;
mod map;
mod misuse;
mod model;
mod reentry;
mod scopes;
mod settings;
mod standard_library;

#[global_allocator]
static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn layout(size: usize, align: usize) -> std::alloc::Layout {
    std::alloc::Layout::from_size_align(size, align).unwrap()
}

/// A block that the optimiser cannot remove, or `None` if the allocator returned null.
fn block(bytes: usize) -> Option<Vec<u8>> {
    let mut block = Vec::new();
    block.try_reserve_exact(bytes).ok()?;
    Some(std::hint::black_box(block))
}
