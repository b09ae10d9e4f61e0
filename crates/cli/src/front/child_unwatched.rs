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

pub fn attend(command: &mut Command, _: Runner) -> io::Result<ExitStatus> {
    command.status()
}

pub fn end_like(status: ExitStatus) -> ! {
    process::exit(status.code().unwrap_or(1))
}
