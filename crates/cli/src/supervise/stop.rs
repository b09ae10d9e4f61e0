//! Holds a batch to its limit, and gathers the evidence when it has to be stopped.

use std::time::Duration;

use hostalloc::__private::budget::labels::Printable;
use hostalloc_protocol::{Breach, Cause, Limit};

use super::harness::Harness;
use super::running::Running;
use super::suite::Suite;
use super::trials::{Serial, Trial};
use crate::events::Scene;
use crate::meter::tree::Tree;
use crate::meter::{self, pace};
use crate::policy::batch::Purpose;
use crate::policy::limit::{self, Evidence};
use crate::policy::schedule::MOST_ATTEMPTS;
use crate::sampling::{Attribution, Resident};
use crate::terminal::warn;

/// Why the runner killed a batch.
pub struct Stop {
    pub cause: Cause,
    pub held: usize,
    /// The trial that fails for it, with no second attempt.
    pub guilty: Option<Serial>,
    pub scene: Scene,
}

impl Running {
    /// Measures it, and stops it if a test is over its limit. All tests together have `room` left.
    pub fn look(&mut self, room: usize, harness: &dyn Harness, suite: &mut Suite) {
        if !self.workers.is_empty() {
            return self.look_at_workers(room, harness, suite);
        }
        if !self.interruptions.is_empty() {
            self.gauge.measure(|_| 0);
            return self.enforce_interruptions();
        }
        let limit = self.limit(suite).map_or(usize::MAX, |limit| limit.bytes);
        let (excused, peak) = (self.gauge.excused.0, self.gauge.tree.peak);
        self.gauge
            .measure(|held| room.min(limit.saturating_add(excused).saturating_sub(held)));
        // What hostalloc takes after the test counts only against what all tests share.
        if self.resident_at_end().is_some() {
            self.gauge.tree.peak = peak;
            return;
        }
        self.gauge.plot();
        let held = self.gauge.tree.held;
        match (self.trials.count, self.trials.running.len()) {
            (0, _) => self.gauge.baseline = held,
            (_, 0) => {}
            _ => self.gauge.held_by_tests = held,
        }
        self.trials
            .each_running(|trial| _ = trial.held_at_start.get_or_insert(held));
        if held <= limit {
            self.gauge.excused = Default::default();
            return;
        }
        // The figure is of no use with the names of tests that have ended since.
        self.listen(harness, suite);
        if self.workers.is_empty()
            && let Some(limit) = self
                .limit(suite)
                .filter(|limit| self.is_over_limit(limit.bytes))
        {
            match self.reader.can_interrupt() {
                true => self.interrupt(None, harness, suite),
                false => self.stop(Breach::Limit(limit), false, harness, suite),
            }
        }
    }

    /// The resident size of its one test's process, once that test is over.
    pub fn resident_at_end(&self) -> Option<usize> {
        self.link.as_ref()?.resident_at_end(self.gauge.tree.root())
    }

    /// The tightest of the running tests'.
    fn limit(&self, suite: &Suite) -> Option<Limit> {
        if self.trials.running.is_empty() {
            return self.terms.limit.clone();
        }
        let limits = self
            .trials
            .running()
            .filter_map(|it| suite.entries[it.test].terms.limit.as_ref());
        limits.min_by_key(|limit| limit.bytes).cloned()
    }

    fn is_over_limit(&mut self, limit: usize) -> bool {
        let trials = [self.trials.count, self.trials.running.len()];
        let gauge = &mut self.gauge;
        match trials {
            // Between two tests, only what has been taken since the last is charged.
            [(1..), 0] if !self.is_single => {
                return (gauge.tree).is_over(limit.saturating_add(gauge.held_by_tests));
            }
            [_, 0 | 1] => return gauge.tree.is_over(limit),
            _ => {}
        }
        // One test may have grown by what another has freed, so a close look is repeated.
        let spare = limit
            .saturating_add(gauge.excused.0)
            .checked_sub(gauge.tree.held);
        let slack = |spare| pace::time_to_take(spare).max(Duration::from_millis(20));
        if gauge.excused.1 == trials && spare.is_some_and(|it| !gauge.close_look.is_due(slack(it)))
        {
            return false;
        }
        let mut charge = |tree: &mut Tree, measure: fn(&mut Tree) -> usize| {
            let before = measure(tree);
            let own = gauge.close_look.run(|| {
                let owners = self.trials.running().map(|trial| trial.owner);
                let mut resident = |owner| self.samples.resident(owner).estimate;
                Vec::from_iter(owners.map(|owner| owner.map_or(0, &mut resident)))
            });
            // What was freed while the samples were read is in neither figure.
            let held = before.min(measure(tree));
            (held, limit::charged(held, &own))
        };
        // The running counts are cheap, and clear most tests that are only over together.
        let (mut held, mut charged) = charge(&mut gauge.tree, Tree::glance);
        if charged > limit {
            let bound = limit.saturating_add(held - charged);
            (held, charged) = (gauge.tree).proving(bound, |tree| charge(tree, Tree::confirm));
        }
        gauge.excused = (held - charged, trials);
        charged > limit
    }

    /// Kills it for `breach`. In a collision, tests in other processes had a part in that.
    pub fn stop(
        &mut self,
        breach: Breach,
        is_collision: bool,
        harness: &dyn Harness,
        suite: &mut Suite,
    ) {
        self.gauge.tree.freeze();
        self.fall_back_to_one_test(suite);
        self.listen(harness, suite);
        // It has run on since it was measured, and its lines are read as it is now.
        let held = self.gauge.tree.held;
        let held = held.max(self.gauge.tree.confirm());
        let is_lone = self.is_single && self.trials.count == 1;
        let running = match is_lone {
            true => self.trials.open.keys().copied().collect(),
            false => self.trials.running.clone(),
        };
        let owners: Vec<_> = running
            .iter()
            .map(|serial| self.trials.open[serial].owner)
            .collect();
        let resident = |owner: &Option<_>| {
            owner
                .map(|it| self.samples.resident(it))
                .unwrap_or_default()
        };
        let own: Vec<Resident> = owners.iter().map(resident).collect();
        let trials = running.iter().map(|serial| &self.trials.open[serial]);
        let evidence: Vec<_> = trials
            .zip(&own)
            .map(|(it, own)| self.evidence(it, *own, suite))
            // What the other workers hold has a part in it too.
            .map(|it| Evidence {
                inherited: it.inherited.filter(|_| self.workers.is_empty()),
                ..it
            })
            .collect();

        let in_worker = |index: usize| self.held_with(self.trials.open[&running[index]].worker);
        let largest = (0..running.len()).max_by_key(|&it| (in_worker(it), own[it].estimate));
        let is_alone = matches!(self.turn.batch.purpose, Purpose::Alone { .. });
        let is_last_attempt = self.turn.batch.purpose
            == Purpose::Alone {
                attempt: MOST_ATTEMPTS,
            }
            || self.turn.has_waited_in_vain
            || !harness.manner().can_repeat;
        // Another program may have taken it, which one more run shows.
        let is_rerun = matches!(self.turn.batch.purpose, Purpose::Alone { attempt: 2.. });
        let is_in_doubt = matches!(breach, Breach::Unseen { .. }) && !is_rerun;
        let is_shortage = !matches!(breach, Breach::Limit(_));
        let together = Cause::Held {
            bytes: held,
            breach,
            with_others: is_collision || running.len() > 1,
        };
        let is_collision = is_collision || is_in_doubt;
        let (guilty, mut cause) = match limit::culprit(held, &evidence) {
            Some(index) if running.len() > 1 => {
                let limit = suite.entries[self.trials.open[&running[index]].test]
                    .terms
                    .limit
                    .clone();
                let by_itself = limit.map(|limit| Cause::Held {
                    bytes: own[index].proven.max(own[index].estimate.min(held)),
                    breach: Breach::Limit(limit),
                    with_others: false,
                });
                (Some(index), by_itself.unwrap_or(together))
            }
            Some(index) if !is_collision => (Some(index), together),
            _ if is_last_attempt || (is_alone && !is_collision) => (largest, together),
            _ if is_shortage && suite.watcher.plan.no_rerun => {
                (largest, Cause::NotRunAgain(together.into()))
            }
            _ => (None, together),
        };
        let processes = Vec::from_iter(self.gauge.tree.pids());
        let scene = guilty.map(|index| Scene {
            stacks: (self.samples).resident_stacks(owners[index].filter(|_| running.len() > 1)),
            files: (running.len() == 1).then(|| self.gauge.tree.filled()),
            holder: self.gauge.tree.largest().filter(|_| running.len() == 1),
            place: (self.reader).place(
                &suite.entries[self.trials.open[&running[index]].test].name,
                &processes,
            ),
            cases: self.reader.running_cases(&processes),
        });
        self.kill();
        if let Some(error) = self.gauge.tree.refusal() {
            cause = Cause::NotStopped {
                cause: cause.into(),
                error: error.to_string(),
            };
            let name = Printable(&suite.binary.binary);
            warn(format_args!("warning: {name} {cause}, so it runs on"));
        }
        self.stop = Some(Stop {
            cause,
            held,
            guilty: guilty.map(|index| running[index]),
            scene: scene.unwrap_or_default(),
        });
    }

    pub fn evidence(&self, trial: &Trial, own: Resident, suite: &Suite) -> Evidence {
        let baseline = (trial.worker).map_or(self.gauge.baseline, |it| self.workers[&it].baseline);
        let beyond_baseline = |held: usize| held.saturating_sub(baseline);
        let unexplained =
            beyond_baseline(self.held_with(trial.worker)).saturating_sub(own.estimate);
        let at_start = trial.held_at_start.map_or(usize::MAX, beyond_baseline);
        let inherited = if trial.is_first {
            0
        } else {
            // A process that an earlier test left running may have grown since.
            let began = meter::uptime().saturating_sub(trial.since.elapsed());
            (unexplained.min(at_start)).max(self.gauge.tree.held_by_older(began, trial.worker))
        };
        // In a shared process, what the attribute takes to name lines would pass for the test's.
        let has_attribute = matches!(self.attribution, Attribution::Threads { .. })
            && self
                .inbox
                .as_ref()
                .is_some_and(|inbox| inbox.expects(&suite.entries[trial.test].name));
        match has_attribute || trial.posted.is_some() || self.reader.has_lost_track() {
            true => Evidence::default(),
            false => Evidence {
                limit: suite.known[trial.test].limit,
                proven: own.proven,
                inherited: (!trial.had_company).then_some(inherited),
            },
        }
    }
}
