//! What GoogleTest and Catch2 have in common.
//!
//! Both run their cases one after another in a process that may be slow to start. So the first batch
//! is the user's own command, and the cases are listed only when a second batch is needed. Only then
//! does hostalloc write the totals and the user's result files, which no one process has whole.

mod lone;
pub mod prefixes;
mod running;
pub mod tally;
pub mod xml;

use std::cell::Cell;
use std::env;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus, Stdio};

use hostalloc_protocol::Cause;
use hostalloc_protocol::judge::{Report, Verdict};
use memchr::memmem;
use tempfile::TempDir;

use super::command::{CANNOT_START, NOT_FOUND, SKIPPED};
use super::executable;
use crate::supervise::harness::Manner;
use crate::supervise::{Conclusion, Exited};
use crate::system;
use crate::watcher::Watcher;
pub use lone::Lone;
pub use running::running_cases;
use tally::Tally;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framework {
    GoogleTest,
    Catch2 { version: u8 },
}

/// Text from a framework's own code, and the symbol that registers a case with its shared library.
/// Each is in two pieces, so that this program does not pass for one of them.
const SIGNS: [([&str; 2], Framework); 6] = {
    let (second, third) = (
        Framework::Catch2 { version: 2 },
        Framework::Catch2 { version: 3 },
    );
    [
        (
            ["tests written using Google Test", "This program contains "],
            Framework::GoogleTest,
        ),
        (
            ["23MakeAndRegisterTestInfo", "_ZN7testing8internal"],
            Framework::GoogleTest,
        ),
        (["8UnitTest3RunEv", "_ZN7testing"], Framework::GoogleTest),
        (["names only", "list all/matching test cases "], second),
        (["listeners", "list all "], third),
        (["C1ENS_6Detail10unique_ptr", "_ZN5Catch7AutoReg"], third),
    ]
};

impl Framework {
    /// That of the watcher's program, unless the user wants that taken as one test.
    pub fn divided(watcher: &Watcher) -> Option<Self> {
        let is_whole = watcher.plan.watches_whole(&watcher.binary());
        (!is_whole).then(|| Self::of(watcher.program()))?
    }

    /// Looks for `program` as the system would, in `PATH` if it names no folder.
    fn of(program: &Path) -> Option<Self> {
        let folders = env::var_os("PATH").unwrap_or_default();
        let mut on_path = env::split_paths(&folders).map(|folder| folder.join(program));
        let path = match program.components().count() {
            1 => on_path.find(|path| path.is_file())?,
            _ => Some(program.to_owned()).filter(|path| path.is_file())?,
        };
        let signs = SIGNS.map(|([end, start], framework)| ([start, end].concat(), framework));
        let mut is_first = true;
        executable::search(&path, |chunk| {
            if std::mem::take(&mut is_first) && !chunk.starts_with(b"\x7fELF") {
                return Some(None);
            }
            let has = |(sign, _): &&(String, _)| memmem::find(chunk, sign.as_bytes()).is_some();
            signs.iter().find(has).map(|(_, it)| Some(*it))
        })?
    }
}

/// How far the run of one program has come. Its harness and its readers share it.
pub struct Progress {
    /// For filters, lists and results.
    folder: TempDir,
    /// What the command is called if it runs no harness after all.
    pub command_name: String,
    /// What applies to a case with no entry of its own.
    pub limit: Option<usize>,
    pub batches: Cell<usize>,
    /// Whether the first batch was the user's own command.
    pub began_as_typed: Cell<bool>,
    /// The user's command showed no sign of its harness, so it is one test.
    pub is_unheard: Cell<bool>,
    /// A process failed with no case to account for that.
    pub has_failed: Cell<bool>,
    /// The last process that was given one case did not have it.
    pub has_vanished: Cell<bool>,
    /// Further batches only measure.
    pub is_settled: Cell<bool>,
    is_named: bool,
}

impl Progress {
    pub fn new(watcher: &Watcher) -> io::Result<Self> {
        let terms = watcher.plan.terms(&watcher.binary());
        Ok(Self {
            // The program may change its working folder before it opens a file.
            folder: TempDir::new_in(std::path::absolute(&watcher.run.0)?)?,
            command_name: super::command::name(watcher),
            limit: terms.limit.map(|limit| limit.bytes),
            batches: Cell::new(0),
            began_as_typed: Cell::new(false),
            is_unheard: Cell::new(false),
            has_failed: Cell::new(false),
            has_vanished: Cell::new(false),
            is_settled: Cell::new(false),
            is_named: watcher.plan.name.is_some(),
        })
    }

    /// Where a file of this `name` can be made.
    pub fn fresh_path(&self, name: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        let _ = std::fs::remove_file(&path);
        path
    }

    pub fn manner(&self) -> Manner {
        Manner {
            threads: 1,
            lists_cheaply: false,
            can_repeat: self.is_named || !self.is_unheard.get(),
            handles_signals: true,
        }
    }

    pub fn count_batch(&self, is_as_typed: bool) {
        if !self.is_settled.get() && self.batches.replace(self.batches.get() + 1) == 0 {
            self.began_as_typed.set(is_as_typed);
        }
    }

    /// For [`crate::supervise::harness::Reader::unheard_command`].
    pub fn unheard_command(&self, is_unheard: bool) -> Option<String> {
        self.is_unheard.set(self.is_unheard.get() || is_unheard);
        is_unheard.then(|| self.command_name.clone())
    }

    pub fn note_failure(&self) {
        self.has_failed
            .set(self.has_failed.get() || !self.is_settled.get());
    }

    /// For [`crate::supervise::harness::Harness::amend`].
    pub fn amend(&self, report: &mut Report, status: ExitStatus) {
        let has_ended = matches!(report.verdict.cause(), Some(Cause::Ended { .. }));
        if self.has_vanished.take() && has_ended {
            report.verdict = Verdict::Failed(Cause::Vanished);
        }
        if self.is_unheard.get() || self.is_named {
            super::command::heed_skip_status(report, status);
        }
    }

    /// Runs `command` out of sight, for the file that it writes.
    pub fn probe(&self, command: &mut Command) -> io::Result<()> {
        crate::supervise::probe(command.stderr(Stdio::null()), self.limit)
    }

    /// Whether the program's own totals, files and status tell the whole story.
    pub fn is_untouched(&self, tally: &Tally) -> bool {
        let was_one_process = self.batches.get() == 1 && self.began_as_typed.get();
        self.batches.get() == 0
            || self.is_unheard.get()
            || (was_one_process && tally.complaints.is_empty())
    }

    /// So that the result file of a run which was cut short never reads as a success.
    pub fn note_interruption(&self, conclusion: &Conclusion, tally: &mut Tally) {
        if conclusion.was_asked_to_end && !self.is_untouched(tally) {
            *tally.complaints.entry(String::new()).or_default() += "the run was interrupted\n";
        }
    }

    pub fn exit(&self, conclusion: &Conclusion, tally: &Tally) -> ExitCode {
        let is_untouched = self.is_untouched(tally);
        ExitCode::from(match conclusion.exited {
            Exited::ByItself(status)
                if (is_untouched || conclusion.was_asked_to_end) && !status.success() =>
            {
                system::end_like(status)
            }
            Exited::ByItself(_) if is_untouched && tally.complaints.is_empty() => 0,
            Exited::NeverStarted(Some(ErrorKind::NotFound)) => NOT_FOUND,
            Exited::NeverStarted(Some(_)) => CANNOT_START,
            _ if conclusion.has_failed || conclusion.was_asked_to_end || self.has_failed.get() => 1,
            _ if self.batches.get() == 0 && matches!(conclusion.verdict, Verdict::Skipped(_)) => {
                SKIPPED
            }
            _ => 0,
        })
    }
}

/// Whether it ended as a process does when its user has had enough.
pub fn was_interrupted(status: ExitStatus) -> bool {
    matches!(
        status.signal(),
        Some(libc::SIGINT | libc::SIGTERM | libc::SIGHUP | libc::SIGQUIT)
    )
}

/// Whether a program would print in colour, if its output did not pass through this process.
pub fn shows_colour() -> bool {
    io::stdout().is_terminal() && env::var_os("TERM").is_some_and(|name| name != "dumb")
}

/// As in "1 test" and "2 tests".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
