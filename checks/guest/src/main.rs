//! Runs hostalloc against a real OOM killer. `run` boots this program in a QEMU guest, where it
//! plays both the judge and the processes that are judged.

mod actor;
mod cases;
mod cgroup;
mod judge;
mod process;
mod shortages;
mod small_blocks;
mod suites;
mod ways;

use std::process::ExitCode;

use cgroup::Version;

#[global_allocator]
static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();

const MIB: usize = 1 << 20;

fn main() -> ExitCode {
    // It changes cgroups and exhausts memory, so it must never run on a real machine.
    let kernel_arguments = std::fs::read_to_string("/proc/cmdline").unwrap_or_default();
    assert!(
        kernel_arguments.contains(" cgroup=v"),
        "this program runs only in the guest; use checks/guest/run"
    );

    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let number = |text: &str| text.parse().expect("a number of bytes");
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["judge", "v1", only] => judge::run(Version::V1, only),
        ["judge", "v2", only] => judge::run(Version::V2, only),
        ["act", shape, bytes, uncounted] => actor::act(shape, number(bytes), number(uncounted)),
        ["hold", bytes] => actor::hold(number(bytes)),
        _ => panic!("unknown arguments: {arguments:?}"),
    }
}
