//! A batch whose tests run side by side in worker processes, as under pytest-xdist.
//!
//! Each worker, with what it starts, is held to the limit of its own test. All other processes of
//! the batch are held to the limit together.

use std::collections::BTreeMap;

use hostalloc_protocol::{Breach, Limit};

use super::harness::Harness;
use super::running::Running;
use super::suite::Suite;
use super::trials::Serial;
use crate::system::Pid;

pub type Workers = BTreeMap<Pid, Worker>;

#[derive(Default)]
pub struct Worker {
    /// What it held before its first test began.
    pub baseline: usize,
    /// What it held when a test was last seen running in it.
    held_by_tests: usize,
    pub has_begun: bool,
}

/// Some of a batch's processes, and the limit that they share.
struct Charge {
    held: usize,
    limit: Limit,
    trial: Option<Serial>,
}

impl Running {
    /// As [`Self::look`].
    pub fn look_at_workers(&mut self, room: usize, harness: &dyn Harness, suite: &mut Suite) {
        let spare = |it: &Charge| it.limit.bytes.saturating_sub(it.held);
        let room = self.charges(suite).iter().map(spare).fold(room, usize::min);
        let room = if self.interruptions.is_empty() {
            room
        } else {
            0
        };
        self.gauge.measure(|_| room);
        self.note_figures();
        self.enforce_interruptions();
        if self.excess(suite).is_none() {
            return;
        }
        // The figures are of no use with the names of tests that have ended since.
        self.listen(harness, suite);
        self.gauge.tree.confirm();
        if let Some(Charge { limit, trial, .. }) = self.excess(suite) {
            match trial {
                Some(serial) => self.interrupt(self.trials.open[&serial].worker, harness, suite),
                None => self.stop(Breach::Limit(limit), false, harness, suite),
            }
        }
    }

    /// What the trial's worker holds, or else the whole batch.
    pub fn held_with(&self, worker: Option<Pid>) -> usize {
        worker.map_or(self.gauge.tree.held, |pid| self.gauge.tree.held_under(pid))
    }

    fn note_figures(&mut self) {
        let (tree, workers) = (&self.gauge.tree, &mut self.workers);
        for (&pid, worker) in workers.iter_mut().filter(|it| !it.1.has_begun) {
            worker.baseline = tree.held_under(pid);
        }
        self.trials.each_running(|trial| {
            if let Some((pid, worker)) = trial
                .worker
                .and_then(|it| Some((it, workers.get_mut(&it)?)))
            {
                worker.held_by_tests = tree.held_under(pid);
                trial.held_at_start.get_or_insert(worker.held_by_tests);
            }
        });
    }

    fn excess(&self, suite: &Suite) -> Option<Charge> {
        (self.charges(suite).into_iter()).find(|it| it.held > it.limit.bytes)
    }

    fn charges(&self, suite: &Suite) -> Vec<Charge> {
        let (mut charges, mut rest) = (Vec::new(), self.gauge.tree.held);
        for (&pid, worker) in &self.workers {
            let held = self.gauge.tree.held_under(pid);
            rest = rest.saturating_sub(held);
            if self.interruptions.iter().any(|it| it.worker == Some(pid)) {
                continue;
            }
            let mut running = self.trials.running.iter().copied();
            let trial = running.find(|serial| self.trials.open[serial].worker == Some(pid));
            let (held, terms) = match trial {
                Some(serial) => (held, &suite.entries[self.trials.open[&serial].test].terms),
                // Between two tests, only what has been taken since the last is charged.
                None => (held.saturating_sub(worker.held_by_tests), &self.terms),
            };
            charges.extend((terms.limit.clone()).map(|limit| Charge { held, limit, trial }));
        }
        let (held, trial) = (rest, None);
        charges.extend((self.terms.limit.clone()).map(|limit| Charge { held, limit, trial }));
        charges
    }
}
