//! Runs a test program for an answer, such as its list of tests, without letting it run away.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Command, Stdio};

use hostalloc_protocol::Bytes;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{WaitOptions, waitpid};

use super::pressure::Pressure;
use crate::meter::pace;
use crate::meter::tree::Tree;
use crate::system::{self, Role, Signals};

/// A harness builds its whole list in memory, which is no test's doing.
const ALLOWANCE_BYTES: usize = 256 << 20;

/// Waits for `command`, whatever its status. It is killed if it goes far past a test's `limit`, or
/// if memory runs out.
pub fn probe(command: &mut Command, limit: Option<usize>) -> io::Result<()> {
    succeeds(command, limit).map(drop)
}

/// The same for what `command` prints. It must succeed.
pub fn ask(command: &mut Command) -> io::Result<String> {
    let mut file = File::from(memfd_create("hostalloc-answer", MemfdFlags::CLOEXEC)?);
    if !succeeds(
        command.stdout(file.try_clone()?).stderr(Stdio::null()),
        None,
    )? {
        return Err(io::Error::other("it failed"));
    }
    let mut answer = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut answer)?;
    Ok(String::from_utf8_lossy(&answer).into())
}

fn succeeds(command: &mut Command, limit: Option<usize>) -> io::Result<bool> {
    let (mut signals, mut pressure) = (Signals::catch()?, Pressure::new());
    let most = limit.map_or(usize::MAX, |limit| limit.saturating_add(ALLOWANCE_BYTES));
    let pid = system::spawn(command.stdin(Stdio::null()), Role::Test)?;
    let (mut tree, child) = (Tree::new(pid), rustix::process::Pid::from_raw(pid as i32));
    loop {
        pressure.look_if_due(tree.held);
        let room = (pressure.room(tree.held)).min(most.saturating_sub(tree.held));
        if room == 0 && tree.held > ALLOWANCE_BYTES {
            tree.kill();
            let held = Bytes(tree.held);
            return Err(io::Error::other(format!("it was stopped at {held}")));
        }
        let pause = pace::time_to_take(room).clamp(pace::SHORTEST, pace::LONGEST);
        signals.wait(&[], pause);
        if let Some(signal) = signals.take().filter(|signal| signal.asks_to_end()) {
            tree.kill();
            system::end_like(system::killed_by(signal.number));
        }
        if let Some((_, status)) = waitpid(child, WaitOptions::NOHANG)? {
            return Ok(status.exit_status() == Some(0));
        }
        tree.measure(room);
    }
}
