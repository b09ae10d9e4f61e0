//! The front's one child, which is Cargo or a watcher, and the front's own parent.

use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus};
use std::time::Duration;
use std::{fs, io};

pub use crate::system::end_like;

use crate::meter::procfs;
use crate::plan::Runner;
use crate::system::{self, Role, Signals};

/// Why nothing can be watched here, if so.
pub fn obstacle() -> Option<&'static str> {
    let is_own = |link: PathBuf| link == Path::new(&process::id().to_string());
    let can_see = Path::new("/proc/self").read_link().is_ok_and(is_own)
        && procfs::memory(process::id()).is_some();
    (!can_see).then_some("/proc does not show what processes hold")
}

/// The tests that ctest starts are one run, and so are the named ones that any one program starts.
pub fn group(is_named: bool) -> Option<String> {
    /// Counted from the field after the name.
    const START_TIME: usize = 19;

    let parent = std::os::unix::process::parent_id();
    let stat = fs::read_to_string(format!("/proc/{parent}/stat")).ok()?;
    let (name, fields) = stat.rsplit_once(") ")?;
    let started = fields.split(' ').nth(START_TIME)?;
    (is_named || name.ends_with("(ctest")).then(|| format!("under-{parent}-{started}"))
}

/// Runs the child to its end, and passes signals on to it.
pub fn attend(command: &mut Command, runner: Runner) -> io::Result<ExitStatus> {
    let mut signals = Signals::catch()?;
    let role = match runner {
        Runner::Run => Role::Watcher,
        Runner::Test | Runner::Nextest => Role::Cargo,
    };
    let child = system::spawn(command, role)?;
    loop {
        signals.wait(&[], Duration::MAX);
        while let Some(signal) = signals.take() {
            if !signal.is_from_terminal {
                system::send(child, signal.number);
            }
        }
        while let Some(exit) = system::reap() {
            if exit.pid == child {
                return Ok(exit.status);
            }
        }
    }
}
