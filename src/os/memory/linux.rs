//! Free and resident memory from `/proc`.
//!
//! `root` is put in front of every path: empty for the real system, or a folder of fixtures.

use std::sync::OnceLock;

use super::cgroup::{Cgroup, Level, Version};
use super::{Bound, Measure, Source, exhaustion, file, saturate};

fn own_cgroup() -> Option<&'static Cgroup> {
    static CGROUP: OnceLock<Option<Cgroup>> = OnceLock::new();
    CGROUP.get_or_init(|| Cgroup::find(b"")).as_ref()
}

/// Does the one-time work now, so that a later `fork` cannot catch a thread in the middle of it.
pub fn prepare() {
    own_cgroup();
}

/// Visits the machine, then each cgroup with a limit, from this process's own outwards.
pub fn for_each_bound(measure: Measure, mut visit: impl FnMut(Bound<'static>)) {
    machine(b"", measure).into_iter().for_each(&mut visit);
    if let Some(cgroup) = own_cgroup() {
        cgroup.for_each_bound(visit);
    }
}

/// What can still be touched before the kernel kills, swap included.
pub fn really_free() -> Option<Bound<'static>> {
    exhaustion::really_free(b"", own_cgroup())
}

/// How many processes the kernel has killed for lack of memory: in this process's cgroup if that
/// keeps a count, or else on the machine.
pub fn oom_kills() -> u64 {
    let of_cgroup = own_cgroup().and_then(|cgroup| cgroup.levels().find_map(Level::oom_kills));
    let of_machine = || file::fields(&[b"/proc/vmstat"], ["oom_kill"])[0];
    of_cgroup.or_else(of_machine).unwrap_or(0)
}

/// The kernel's own memory in a v1 cgroup at one moment.
///
/// Version 1 gives it as one sum, which [`really_free`] must take for caches.
#[derive(Clone, Copy, Debug)]
pub struct KernelMemory {
    in_cgroup: u64,
    caches_on_machine: u64,
}

impl KernelMemory {
    /// `None` unless a v1 cgroup limits this process.
    pub fn now() -> Option<Self> {
        let is_limited = |it: &Level| it.version() == Version::V1 && it.hard_limit().is_some();
        let level = own_cgroup()?.levels().find(is_limited)?;
        Some(Self {
            in_cgroup: level.number("memory.kmem.usage_in_bytes")?,
            caches_on_machine: file::fields(&[b"/proc/meminfo"], ["SReclaimable:"])[0]?,
        })
    }

    /// [`really_free`], less what the kernel has taken since this moment for other things than caches.
    pub fn really_free_since(self) -> Option<Bound<'static>> {
        let pinned = Self::now().map_or(0, |now| now.pinned_since(self));
        exhaustion::really_free_less(b"", own_cgroup(), pinned)
    }

    /// How much of its growth since `then` cannot be caches, as the machine's have grown by less.
    fn pinned_since(self, then: Self) -> usize {
        let caches = self
            .caches_on_machine
            .saturating_sub(then.caches_on_machine);
        saturate(self.in_cgroup.saturating_sub(then.in_cgroup + caches))
    }
}

/// The machine's memory, from `/proc/meminfo`.
pub fn machine(root: &[u8], measure: Measure) -> Option<Bound<'static>> {
    let [total, free, available] = file::fields(
        &[root, b"/proc/meminfo"],
        ["MemTotal:", "MemFree:", "MemAvailable:"],
    );
    let (free, measure) = match (measure, available) {
        (Measure::Available, Some(available)) => (available, Measure::Available),
        _ => (free?, Measure::Free),
    };
    Some(Bound {
        free: saturate(free),
        total: saturate(total?),
        source: Source::Machine(measure),
    })
}

/// The memory that this process has touched, less files that the kernel can drop.
pub fn resident_bytes() -> Option<usize> {
    let keys = ["RssAnon:", "RssShmem:", "VmSwap:", "VmRSS:"];
    let [anonymous, shared, swapped, all] = file::fields(&[b"/proc/self/status"], keys);
    // Sandboxes such as gVisor give only the sum.
    Some(saturate(
        anonymous.or(all)? + shared.unwrap_or(0) + swapped.unwrap_or(0),
    ))
}
