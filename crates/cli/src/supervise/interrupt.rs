//! Ends a test that has broken its limit without killing its batch, where the harness can do that.
//!
//! The test unwinds, fixtures are torn down, and tests in other workers run to their end. The batch
//! then ends by itself. A process that goes on growing, or takes too long, is killed after all.

use std::time::{Duration, Instant};

use hostalloc_protocol::{Breach, Cause};

use super::harness::Harness;
use super::running::Running;
use super::stop::Stop;
use super::suite::Suite;
use super::trials::Serial;
use crate::events::Scene;
use crate::policy::batch::Purpose;
use crate::policy::limit;
use crate::sampling::Resident;
use crate::system::Pid;

/// A test may still take this much before it unwinds, or this fraction of what it held if that is
/// more. The budget and what is free bound it as before.
const GRACE: (usize, usize) = (32 << 20, 16);
/// How long the test has to end, and how long its process has.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(30));

pub struct Interruption {
    pub trial: Serial,
    pub worker: Option<Pid>,
    pub stop: Stop,
    since: Instant,
}

impl Running {
    /// Interrupts the test that runs in `worker`, or the only one, if it is over its limit.
    pub fn interrupt(&mut self, worker: Option<Pid>, harness: &dyn Harness, suite: &mut Suite) {
        // Quick tests follow each other faster than a look takes, so only now is it known whose turn it is.
        self.gauge.tree.freeze();
        self.listen(harness, suite);
        self.gauge.tree.confirm();
        let held = self.held_with(worker);
        let over = self.trials.running.iter().find_map(|serial| {
            let trial = Some(&self.trials.open[serial]).filter(|it| it.worker == worker)?;
            let limit = suite.entries[trial.test].terms.limit.clone()?;
            (held > limit.bytes).then_some((*serial, trial, limit))
        });
        let Some((serial, trial, limit)) = over else {
            return self.gauge.tree.thaw();
        };
        let (owner, name) = (trial.owner, &suite.entries[trial.test].name);
        let own = owner.map(|it| self.samples.resident(it));
        let evidence = self.evidence(trial, own.unwrap_or_else(Resident::default), suite);
        let is_guilty = matches!(self.turn.batch.purpose, Purpose::Alone { .. })
            || limit::culprit(held, &[evidence]).is_some();
        let cause = Cause::Held {
            bytes: held,
            breach: Breach::Limit(limit.clone()),
            with_others: false,
        };
        if !self.reader.interrupt(name, &cause, is_guilty) {
            return self.stop(Breach::Limit(limit), false, harness, suite);
        }
        let scene = Scene {
            stacks: self
                .samples
                .resident_stacks(owner.filter(|_| worker.is_some())),
            files: worker.is_none().then(|| self.gauge.tree.filled()),
            holder: self.gauge.tree.largest().filter(|_| worker.is_none()),
            place: (self.reader).place(name, &Vec::from_iter(self.gauge.tree.pids())),
            ..Scene::default()
        };
        self.interruptions.push(Interruption {
            trial: serial,
            worker,
            stop: Stop {
                cause,
                held,
                guilty: is_guilty.then_some(serial),
                scene,
            },
            since: Instant::now(),
        });
        self.gauge.tree.thaw();
    }

    /// Kills the processes whose interrupted test does not give way.
    pub fn enforce_interruptions(&mut self) {
        let is_overdue = |it: &&Interruption| {
            let patience = match self.trials.running.contains(&it.trial) {
                true => PATIENCE.0,
                false => PATIENCE.1,
            };
            let most = it.stop.held + GRACE.0.max(it.stop.held / GRACE.1);
            self.held_with(it.worker) > most || it.since.elapsed() > patience
        };
        for worker in Vec::from_iter(
            self.interruptions
                .iter()
                .filter(is_overdue)
                .map(|it| it.worker),
        ) {
            match worker {
                Some(pid) => self.gauge.tree.kill_under(pid),
                None => self.kill(),
            };
        }
    }
}
