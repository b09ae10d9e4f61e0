//! Tells the front what a batch leaves behind, and whom the kernel has killed in it.

use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use super::pressure::Pressure;
use super::running::Running;
use super::suite::Suite;
use crate::meter::tree::Remains;
use crate::meter::{self, procfs};
use crate::policy::SMALL_BYTES;
use crate::store::run::{Note, Tests};
use crate::system::Pid;

/// The kernel rounds a process's start down by this much, and a test's is heard of this late.
const IMPRECISION: Duration = Duration::from_millis(10);
/// With more suspects, only the binary is named.
const MOST_NAMED: usize = 4;

impl Running {
    /// If a process has just ended, asks whether the kernel killed it.
    pub fn check_for_kill(&mut self, pressure: &mut Pressure, suite: &Suite) {
        if self.is_being_killed() || self.kernels_kill.is_some() {
            return;
        }
        let tree = &mut self.gauge.tree;
        let was_killed =
            (self.exit.as_ref()).is_some_and(|it| it.status.signal() == Some(libc::SIGKILL));
        let mut ended = Vec::from_iter(tree.take_departed());
        if self.exit.is_some() {
            ended.extend(tree.root_as_last_seen());
            ended.extend(
                tree.holders()
                    .into_iter()
                    .filter(|it| procfs::memory(it.pid).is_none()),
            );
        }
        // How the root ended is known. Of the others, the kernel would have picked a large one.
        let suspects = ended.into_iter().filter(|it| match it.pid == tree.root() {
            true => was_killed,
            false => it.bytes >= SMALL_BYTES,
        });
        let victim = suspects.max_by_key(|it| it.bytes);
        self.kernels_kill = victim.and_then(|victim| {
            let since = (victim.pid == tree.root()).then_some(self.gauge.since);
            pressure.kernels_kill(&victim, since)
        });
        if let Some(cause) = self.kernels_kill.clone() {
            let during = self.tests_during(Instant::now()..Instant::now(), suite);
            suite.watcher.run.note(&Note::Killed { cause, during });
        }
    }

    /// For a batch that has ended.
    pub fn note_remains(&self, suite: &Suite) {
        let tree = &self.gauge.tree;
        let note = |remains: Remains, are_removed| {
            suite.watcher.run.note(&Note::Remains {
                count: remains.count,
                bytes: remains.bytes,
                largest: remains.largest.1.display().to_string(),
                are_removed,
                of: self.tests_during(self.gauge.since..Instant::now(), suite),
            })
        };
        let was_killed =
            (self.stop.is_some() && !self.has_refused()) || self.kernels_kill.is_some();
        // The files of a test that held most of its memory in other ways are its logs and results.
        if was_killed && tree.filled().bytes >= tree.peak / 2 {
            let removed = Some(tree.remove_remains()).filter(|it| it.count > 0);
            removed.into_iter().for_each(|it| note(it, true));
        }
        let left = Some(tree.remains()).filter(|it| it.bytes >= SMALL_BYTES);
        left.into_iter().for_each(|it| note(it, false));
    }

    fn tests_during(&self, time: Range<Instant>, suite: &Suite) -> Tests {
        let overlapping = self.trials.history.iter().filter(|(_, start, end)| {
            self.is_single
                || (*start <= time.end + IMPRECISION && end.is_none_or(|end| end >= time.start))
        });
        let tests: Vec<_> = overlapping.map(|&(test, ..)| test).collect();
        let mut names = suite.names(if tests.len() <= MOST_NAMED {
            &tests
        } else {
            &[]
        });
        names.retain(|name| !name.is_empty());
        Tests {
            binary: suite.binary.clone(),
            names,
        }
    }
}

/// `batch` started it, if that is known.
pub fn note_daemon(pid: Pid, batch: Option<&Running>, suite: &Suite) {
    let Some(started) = procfs::stat(pid).map(|stat| stat.started) else {
        return;
    };
    let at = Instant::now() - meter::uptime().saturating_sub(started);
    let by = match batch {
        Some(batch) => batch.tests_during(at..at + IMPRECISION, suite),
        None => Tests {
            binary: suite.binary.clone(),
            names: Vec::new(),
        },
    };
    suite.watcher.run.note(&Note::Outlived { pid, started, by });
}
