//! The readers against made-up `/proc` and cgroup trees, and against procfs on the real one.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use procfs::Current;

use super::cgroup::Cgroup;
use super::*;

const MIB: usize = 1 << 20;
const V2_MOUNT: &str = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
const V1_UNLIMITED: &str = "9223372036854771712\n";

struct Tree(tempfile::TempDir);

impl Tree {
    fn new(membership: &str, mounts: &str) -> Self {
        Self(tempfile::tempdir().unwrap())
            .file("proc/self/cgroup", membership)
            .file("proc/self/mountinfo", mounts)
    }

    fn file(self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    fn mib(self, path: &str, mib: usize) -> Self {
        self.file(path, format!("{}\n", mib * MIB))
    }

    fn v2(self, level: &str, max: Option<usize>, used: usize) -> Self {
        let max = max.map_or("max".into(), |mib| (mib * MIB).to_string());
        self.file(&format!("sys/fs/cgroup{level}/memory.max"), max + "\n")
            .file(&format!("sys/fs/cgroup{level}/memory.high"), "max\n")
            .mib(&format!("sys/fs/cgroup{level}/memory.current"), used)
    }

    fn root(&self) -> &[u8] {
        self.0.path().as_os_str().as_bytes()
    }

    fn bounds(&self) -> Vec<String> {
        let mut bounds = Vec::new();
        if let Some(cgroup) = Cgroup::find(self.root()) {
            cgroup.for_each_bound(|bound| bounds.push(format!("{} MiB {bound}", bound.free / MIB)));
        }
        bounds
    }
}

fn stat(fields: &[(&str, usize)]) -> String {
    fields
        .iter()
        .map(|(key, mib)| format!("{key} {}\n", mib * MIB))
        .collect()
}

#[test]
fn every_ancestor_binds_and_a_siblings_memory_counts_against_the_parent() {
    let tree = Tree::new("0::/ci/job/test\n", V2_MOUNT)
        .v2("/ci/job/test", Some(900), 10)
        .v2("/ci/job", None, 10)
        .v2("/ci", Some(400), 310);
    assert_eq!(
        tree.bounds(),
        [
            "890 MiB in cgroup /ci/job/test (memory.max 900.0 MiB)",
            "90 MiB in cgroup /ci (memory.max 400.0 MiB)"
        ]
    );
}

#[test]
fn a_level_without_memory_files_is_passed_over() {
    let tree = Tree::new("0::/ci/job\n", V2_MOUNT).v2("/ci", Some(400), 100);
    assert_eq!(
        tree.bounds(),
        ["300 MiB in cgroup /ci (memory.max 400.0 MiB)"]
    );
}

#[test]
fn the_lower_of_max_and_high_binds() {
    let tree = Tree::new("0::/job\n", V2_MOUNT)
        .v2("/job", Some(400), 50)
        .mib("sys/fs/cgroup/job/memory.high", 200);
    assert_eq!(
        tree.bounds(),
        ["150 MiB in cgroup /job (memory.high 200.0 MiB)"]
    );
}

#[test]
fn page_cache_is_free_and_tmpfs_is_not() {
    let counters = stat(&[
        ("file", 380),
        ("shmem", 100),
        ("inactive_file", 200),
        ("active_file", 80),
    ]);
    let tree = Tree::new("0::/job\n", V2_MOUNT)
        .v2("/job", Some(400), 400)
        .file("sys/fs/cgroup/job/memory.stat", counters);
    assert_eq!(
        tree.bounds(),
        ["280 MiB in cgroup /job (memory.max 400.0 MiB)"]
    );
}

#[test]
fn usage_over_the_limit_leaves_nothing() {
    let tree = Tree::new("0::/job\n", V2_MOUNT).v2("/job", Some(100), 130);
    assert_eq!(
        tree.bounds(),
        ["0 MiB in cgroup /job (memory.max 100.0 MiB)"]
    );
}

#[test]
fn a_namespace_shows_its_own_level_as_the_root() {
    for mounts in [
        V2_MOUNT,
        "30 24 0:26 /../.. /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
    ] {
        let tree = Tree::new("0::/\n", mounts).v2("", Some(256), 6);
        assert_eq!(
            tree.bounds(),
            ["250 MiB in cgroup / (memory.max 256.0 MiB)"]
        );
    }
}

#[test]
fn on_a_hybrid_system_v1_is_read_with_its_total_counters() {
    let mounts = format!(
        "{V2_MOUNT}31 24 0:27 / /v1/cpu rw - cgroup cgroup rw,cpu\n32 24 0:28 / /v1/memory rw - cgroup cgroup rw,memory\n"
    );
    let counters = stat(&[
        ("active_file", 1),
        ("total_active_file", 30),
        ("total_inactive_file", 70),
    ]);
    let tree = Tree::new("5:cpu:/other\n4:memory:/ci/job\n0::/job\n", &mounts)
        .v2("/job", Some(1), 0)
        .file("v1/memory/memory.limit_in_bytes", V1_UNLIMITED)
        .file("v1/memory/ci/job/memory.limit_in_bytes", V1_UNLIMITED)
        .mib("v1/memory/ci/memory.limit_in_bytes", 400)
        .mib("v1/memory/ci/memory.usage_in_bytes", 300)
        .file("v1/memory/ci/memory.stat", counters);
    assert_eq!(
        tree.bounds(),
        ["200 MiB in cgroup /ci (memory.limit_in_bytes 400.0 MiB)"]
    );
}

#[test]
fn a_v1_container_is_found_by_the_mounts_root_and_sees_a_hidden_parents_limit() {
    let tree = Tree::new(
        "4:memory:/docker/abc\n",
        "32 24 0:28 /docker/abc /v1 ro - cgroup cgroup rw,memory\n",
    )
    .file("v1/memory.limit_in_bytes", V1_UNLIMITED)
    .mib("v1/memory.usage_in_bytes", 12)
    .file(
        "v1/memory.stat",
        stat(&[("hierarchical_memory_limit", 512)]),
    );
    assert_eq!(
        tree.bounds(),
        ["500 MiB in cgroup /docker/abc (hierarchical_memory_limit 512.0 MiB)"]
    );
}

#[test]
fn the_mount_that_shows_most_ancestors_is_used_whatever_else_is_mounted() {
    let overlay = format!(
        "1 0 0:1 / / rw - overlay overlay lowerdir={}\n",
        "layer:".repeat(2000)
    );
    let mounts = overlay
        + "29 24 0:26 /c /elsewhere rw - cgroup2 cgroup2 rw\n"
        + "30 24 0:26 / /with\\040space rw - cgroup2 cgroup2 rw\n"
        + "31 24 0:26 /ci/a:b /inner rw - cgroup2 cgroup2 rw";
    let tree = Tree::new("0::/ci/a:b\n", &mounts).mib("with space/ci/memory.max", 64);
    assert_eq!(
        tree.bounds(),
        ["64 MiB in cgroup /ci (memory.max 64.0 MiB)"]
    );
}

#[test]
fn missing_or_garbled_files_give_no_bound() {
    assert!(Tree::new("", "").bounds().is_empty());
    assert!(Tree::new("0::/job\n", "30 24\n").bounds().is_empty());
    let tree = Tree::new("0::/job\n", V2_MOUNT).file("sys/fs/cgroup/job/memory.max", b"\xff12");
    assert!(tree.bounds().is_empty());
    assert_eq!(linux::machine(tree.root(), Measure::Available), None);
}

#[test]
fn a_full_page_cache_leaves_memory_available_but_not_free() {
    let tree = Tree::new("", "").file(
        "proc/meminfo",
        "MemTotal:  524288 kB\nMemFree:     6144 kB\nMemAvailable: 307200 kB\n",
    );
    let free = |measure| linux::machine(tree.root(), measure).unwrap().free / MIB;
    assert_eq!((free(Measure::Available), free(Measure::Free)), (300, 6));
}

#[test]
fn meminfo_reads_as_procfs_reads_it() {
    let snapshot = fs::read("/proc/meminfo").unwrap();
    let oracle: procfs::Meminfo = procfs::FromRead::from_read(&snapshot[..]).unwrap();
    let tree = Tree::new("", "").file("proc/meminfo", snapshot);
    let ours = linux::machine(tree.root(), Measure::Available).unwrap();
    assert_eq!(
        (ours.total as u64, Some(ours.free as u64)),
        (oracle.mem_total, oracle.mem_available)
    );
}

#[test]
fn sysinfo_describes_the_same_machine() {
    let mut totals = Vec::new();
    portable::for_each_bound(Measure::Available, |bound| totals.push(bound.total as u64));
    assert_eq!(totals, [procfs::Meminfo::current().unwrap().mem_total]);

    let touched = std::hint::black_box(vec![1u8; 32 * MIB]);
    assert!(portable::resident_bytes().unwrap() >= touched.len());
    assert!(resident_bytes().unwrap() >= touched.len());
}
