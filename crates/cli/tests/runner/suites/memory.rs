// Ways to take memory. Each runaway ends by itself, so a watcher that fails harms no machine.

use std::ffi::c_void;
use std::hint::black_box;
use std::time::Duration;

pub const MIB: usize = 1 << 20;
pub const RUNAWAY_MIB: usize = 400;

unsafe extern "C" {
    pub fn malloc(bytes: usize) -> *mut u8;
    pub fn mmap(at: *mut c_void, bytes: usize, access: i32, flags: i32, fd: i32, offset: i64) -> *mut u8;
    pub fn fork() -> i32;
    pub fn waitpid(child: i32, status: *mut i32, options: i32) -> i32;
    pub fn _exit(status: i32) -> !;
    pub fn dup2(from: i32, to: i32) -> i32;
}

pub fn pause(ms: u64) {
    std::thread::sleep(Duration::from_millis(ms));
}

pub fn hold(mib: usize, ms: u64) {
    let block = black_box(vec![1_u8; mib * MIB]);
    pause(ms);
    drop(block);
}

pub fn run_away(mut take_a_mib: impl FnMut()) {
    for _ in 0..RUNAWAY_MIB {
        take_a_mib();
        pause(1);
    }
    pause(5000);
}

/// Adds a line to a file in the package's folder.
pub fn log(line: &str) {
    use std::io::Write;
    let mut file = std::fs::File::options().append(true).create(true).open("log").unwrap();
    file.write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// Starts an ignored test of this binary, by way of a shell.
pub fn shell(script: &str) -> std::process::Child {
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", script]).arg(std::env::current_exe().unwrap());
    shell.spawn().unwrap()
}
