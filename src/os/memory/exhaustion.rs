//! How much can still be touched before the kernel has to kill.
//!
//! Where the kernel's figures leave doubt, this errs toward more: whoever acts on it ends a
//! program, and must not end one that would have survived.

use super::cgroup::{Cgroup, Level, Version};
use super::file::{self, sum};
use super::{Bound, Measure, Source, saturate};

/// With 4 KiB pages, page tables take this share of the memory that they map.
const PAGE_TABLE_SHARE: u64 = 512;

/// The tightest of the machine and the cgroups under `root`, each with the swap that it may use.
pub fn really_free<'a>(root: &[u8], cgroup: Option<&'a Cgroup>) -> Option<Bound<'a>> {
    really_free_less(root, cgroup, 0)
}

/// The same, where `pinned` bytes that the cgroups give as caches are known not to be.
pub fn really_free_less<'a>(
    root: &[u8],
    cgroup: Option<&'a Cgroup>,
    pinned: usize,
) -> Option<Bound<'a>> {
    let keys = ["MemTotal:", "MemAvailable:", "SwapFree:", "SwapCached:"];
    let [total, available, swap_free, swap_cached] = file::fields(&[root, b"/proc/meminfo"], keys);
    // A page that is both in memory and in swap can be dropped at no cost in swap.
    let swap = sum([swap_free, swap_cached]);
    let machine = total.zip(available).map(|(total, available)| Bound {
        free: saturate(available.saturating_add(swap)),
        total: saturate(total),
        source: match swap {
            0 => Source::Machine(Measure::Available),
            _ => Source::MachineAndSwap,
        },
    });
    let in_cgroups = cgroup.and_then(|cgroup| in_cgroups(root, cgroup, swap));
    let less_pinned = |bound: Bound<'a>| Bound {
        free: bound.free.saturating_sub(pinned),
        ..bound
    };
    tighter(in_cgroups.map(less_pinned), machine)
}

fn in_cgroups<'a>(root: &[u8], cgroup: &'a Cgroup, machine_swap: u64) -> Option<Bound<'a>> {
    let swap = match machine_swap > 0 && swaps_at_its_limit(root, cgroup) {
        true => machine_swap,
        false => 0,
    };
    let plus = |bound: Bound<'a>, swap: u64| Bound {
        free: bound.free.saturating_add(saturate(swap)),
        ..bound
    };
    // A level's limit on swap also holds for the levels inside it, which come before it.
    let (mut memory, mut with_swap) = (None, None);
    for level in cgroup.levels() {
        memory = tighter(memory, memory_left(level));
        if swap > 0 && memory.is_some() {
            let limited = match level.version() {
                Version::V1 => memory_and_swap_left(level),
                Version::V2 => memory.zip(swap_left(level)).map(|(m, s)| plus(m, s)),
            };
            with_swap = tighter(with_swap, limited);
        }
    }
    tighter(memory.map(|memory| plus(memory, swap)), with_swap)
}

/// At a swappiness of zero the machine still swaps as a last resort, but a cgroup does not.
fn swaps_at_its_limit(root: &[u8], cgroup: &Cgroup) -> bool {
    let own = cgroup
        .levels()
        .find_map(|level| level.number("memory.swappiness"));
    own.or_else(|| file::number(&[root, b"/proc/sys/vm/swappiness"])) != Some(0)
}

fn memory_left(level: Level<'_>) -> Option<Bound<'_>> {
    let limit = level.hard_limit()?;
    Some(level.bound(limit, level.usage().saturating_sub(reclaimable(level))))
}

/// Version 1 limits the sum of the two.
fn memory_and_swap_left(level: Level<'_>) -> Option<Bound<'_>> {
    let limit = level.v1_limit("memory.memsw.limit_in_bytes", "hierarchical_memsw_limit")?;
    let usage = level.number("memory.memsw.usage_in_bytes").unwrap_or(0);
    Some(level.bound(limit, usage.saturating_sub(reclaimable(level))))
}

/// Version 2 limits swap by itself.
fn swap_left(level: Level<'_>) -> Option<u64> {
    let limit = level.number("memory.swap.max")?;
    let usage = level.number("memory.swap.current").unwrap_or(0);
    let [also_in_memory] = level.stat(["swapcached"]);
    Some(limit.saturating_sub(usage.saturating_sub(also_in_memory.unwrap_or(0))))
}

/// The page cache, and the kernel's caches of names and inodes, which a build leaves large.
fn reclaimable(level: Level<'_>) -> u64 {
    match level.version() {
        Version::V2 => sum(level.stat(["active_file", "inactive_file", "slab_reclaimable"])),
        Version::V1 => {
            let [active, inactive, anonymous, swapped] = level.stat([
                "total_active_file",
                "total_inactive_file",
                "total_rss",
                "total_swap",
            ]);
            // Version 1 gives the kernel's memory as one sum, of which page tables must stay.
            let page_tables = sum([anonymous, swapped]) / PAGE_TABLE_SHARE;
            let kernel = level.number("memory.kmem.usage_in_bytes");
            let caches = kernel.map(|kernel| kernel.saturating_sub(page_tables));
            sum([active, inactive, caches])
        }
    }
}

fn tighter<'a>(one: Option<Bound<'a>>, other: Option<Bound<'a>>) -> Option<Bound<'a>> {
    one.into_iter().chain(other).min_by_key(|bound| bound.free)
}
