//! Input: one cgroup's limit, `memory.high`, usage and `memory.stat`, with `|` between them. In
//! both versions, the bound must be that of a plain reading.

#![no_main]

use fuzz::{field, number, write};

const MOUNTS: &[u8] =
    b"1 0 0:1 / /v1 rw - cgroup cgroup rw,memory\n2 0 0:2 / /v2 rw - cgroup2 none rw\n";

libfuzzer_sys::fuzz_target!(init: write("proc/self/mountinfo", MOUNTS), |input: &[u8]| {
    let [limit, high, usage, stat] = fuzz::split(input);
    let expected = |other_limit: Option<u64>, cache: [&str; 2]| {
        let cache: u128 = cache.iter().filter_map(|key| field(stat, key)).map(u128::from).sum();
        let held = u128::from(number(usage).unwrap_or(0)).saturating_sub(cache) as usize;
        let limit = number(limit).into_iter().chain(other_limit).min();
        let limit = limit.filter(|&limit| limit < 1 << 62).map(|limit| limit as usize);
        Vec::from_iter(limit.map(|limit| (limit.saturating_sub(held), limit)))
    };

    write("proc/self/cgroup", b"0::/\n");
    write("v2/memory.max", limit);
    write("v2/memory.high", high);
    write("v2/memory.current", usage);
    write("v2/memory.stat", stat);
    assert_eq!(fuzz::cgroup_bounds(), expected(number(high), ["active_file", "inactive_file"]));

    write("proc/self/cgroup", b"4:memory:/\n");
    write("v1/memory.limit_in_bytes", limit);
    write("v1/memory.usage_in_bytes", usage);
    write("v1/memory.stat", stat);
    let inherited = field(stat, "hierarchical_memory_limit");
    assert_eq!(fuzz::cgroup_bounds(), expected(inherited, ["total_active_file", "total_inactive_file"]));
});
