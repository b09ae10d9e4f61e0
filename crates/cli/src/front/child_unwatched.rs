//! Only Linux tells what a tree of processes holds.

use std::io;
use std::process::{self, Command, ExitStatus};

use crate::plan::Runner;

pub fn obstacle() -> Option<&'static str> {
    Some("memory can be watched on Linux only")
}

pub fn group(_: bool) -> Option<String> {
    None
}

pub fn still_running(_: u32, _: std::time::Duration, _: &[u32]) -> Option<(String, usize)> {
    None
}

pub fn kill_batches(_: &[u64]) {}

pub fn attend(
    command: &mut Command,
    _: Runner,
    _: Option<(usize, String)>,
    _: impl Fn() -> bool,
) -> io::Result<ExitStatus> {
    command.status()
}

pub fn attend_ctest(command: &mut Command) -> io::Result<ExitStatus> {
    command.status()
}

pub fn end_like(status: ExitStatus) -> ! {
    process::exit(status.code().unwrap_or(1))
}
