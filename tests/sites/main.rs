//! The lines that hold memory, through the real allocator. The ignored tests are subjects, which
//! the others run in a process of their own.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod foreign_code;
mod known;
mod leaks;
mod peak;

use std::process::Command;

use hostalloc::__private::child::through_target_runner;

#[global_allocator]
static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();

fn subject(name: &str) -> Command {
    let mut command = through_target_runner(std::env::current_exe().unwrap());
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("HOSTALLOC_") {
            command.env_remove(name);
        }
    }
    command.args(["--ignored", "--exact", "--nocapture", name]);
    command
}

/// What a subject printed as it failed.
fn failure(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(text.contains("hostalloc: FAILED"), "{text}");
    text
}

/// The number of the line in `source` that ends with the comment `mark`.
fn line_of(source: &str, mark: &str) -> usize {
    let comment = format!("// {mark}");
    1 + source
        .lines()
        .position(|line| line.ends_with(&comment))
        .unwrap()
}

/// Two calls of itself at each level make every leaf's stack a new one.
#[inline(never)]
fn at_each_leaf(depth: u32, leaf: &mut dyn FnMut()) {
    if depth == 0 {
        return leaf();
    }
    at_each_leaf(depth - 1, leaf);
    at_each_leaf(std::hint::black_box(depth) - 1, leaf);
    std::hint::black_box(depth);
}

fn resident_mib() -> usize {
    hostalloc::__private::memory::resident_bytes().unwrap() as usize >> 20
}

/// A release build has none, unless it is asked for them.
fn has_lines() -> bool {
    let trace = std::backtrace::Backtrace::force_capture().to_string();
    trace.contains(&format!("main.rs:{}", line!() - 1))
}

fn skips_without_lines() -> bool {
    let skips = !has_lines();
    if skips {
        eprintln!("skipped: this build has no debug info");
    }
    skips
}
