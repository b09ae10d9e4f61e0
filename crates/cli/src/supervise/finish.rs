//! Closes a batch whose process has ended: its last verdicts, and what it leaves to do.

use std::io::{ErrorKind, PipeReader};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use hostalloc_protocol::judge::{Ending, Heard, Report, Verdict, judge};
use hostalloc_protocol::refusal::Fate;
use hostalloc_protocol::{Breach, Cause, Moment};

use super::harness::{Harness, Said};
use super::interrupt::Interruption;
use super::running::Running;
use super::stop::Stop;
use super::suite::Suite;
use super::trials::Serial;
use crate::events::{Event, Measurement, OwnProcess, Remark, Stream};
use crate::policy::batch::{Purpose, Test};
use crate::policy::schedule::{Aftermath, End, MOST_ATTEMPTS};
use crate::sampling::{Attribution, Usage};
use crate::system;

/// The kernel's peak is less exact than a look, so it fails only a test this far past its limit.
const UNSEEN_EXCESS: usize = 16 << 20;

/// How the last process ended, for the watcher's own exit status.
#[derive(Clone, Copy)]
pub enum Exited {
    ByItself(ExitStatus),
    Stopped,
    NeverStarted(Option<ErrorKind>),
}

pub struct Finished {
    /// Its `unstarted` is for the caller to fill in.
    pub left: Aftermath,
    /// Why it did not reach its end, if it did not.
    pub cause: Cause,
    pub exited: Exited,
    pub pipes: Vec<(PipeReader, Option<Stream>)>,
}

/// Whether it was ended from outside, and not by a fault of its own.
fn is_killed(status: ExitStatus) -> bool {
    matches!(
        status.signal(),
        Some(libc::SIGKILL | libc::SIGTERM | libc::SIGINT | libc::SIGHUP)
    )
}

impl Running {
    pub fn finish(&mut self, harness: &dyn Harness, suite: &mut Suite) -> Finished {
        let status =
            (self.exit.as_ref()).map_or(system::killed_by(libc::SIGKILL), |exit| exit.status);
        // It may have ended by itself in the instant before it was stopped for others' sake.
        self.stop
            .take_if(|stop| stop.guilty.is_none() && status.signal() != Some(libc::SIGKILL));
        let mut news = Vec::new();
        self.fall_back_to_one_test(suite);
        let closing = self.reader.finish(status, &mut news);
        self.take_news(news, true, harness, suite);

        let (end, cause) = self.end_and_cause(closing.end, status);
        let exited = self
            .stop
            .as_ref()
            .map_or(Exited::ByItself(status), |_| Exited::Stopped);
        let mut left = Aftermath {
            end,
            has_progress: self.has_progress,
            is_explained: false,
            running: Vec::new(),
            unstarted: Vec::new(),
            in_doubt: std::mem::take(&mut self.in_doubt),
            unheard: closing
                .unheard
                .iter()
                .map(|name| suite.test(name))
                .collect(),
            setting_up: closing.setting_up.map(|name| suite.group(name)),
            peak: self.gauge.tree.peak,
        };
        self.close_interrupted(&mut left, status, harness, suite);
        if self.is_for_output() {
            self.close_output(&mut left.unheard, suite);
        } else {
            let ending = (status, closing.reports_ends);
            self.close_trials(&mut left, &cause, ending, harness, suite);
            // To hear a hog, it would have to take all that memory again.
            let hog =
                (self.stop.as_ref()).and_then(|stop| Some(self.trials.history[stop.guilty?].0));
            for test in left.unheard.extract_if(.., |test| Some(*test) == hog) {
                let (test, remark) = (suite.entries[test].name.clone(), Remark::OutputOfHogLost);
                suite.events.send(Event::Remark { test, remark });
            }
            left.unheard.retain(|&test| suite.entries[test].is_done);
        }
        Finished {
            left,
            cause,
            exited,
            pipes: closing.pipes,
        }
    }

    /// For a run that is cut short. The tests that are running read as unfinished.
    pub fn record_so_far(&mut self, suite: &mut Suite) {
        for (owner, usage) in self.samples.settled(true) {
            self.trials.settle(owner, usage);
        }
        let is_for_output = self.is_for_output();
        for serial in Vec::from_iter(self.trials.open.keys().copied().filter(|_| !is_for_output)) {
            match &self.trials.open[&serial] {
                trial if trial.verdict.is_none() => suite.record_start(trial.test),
                _ => self.record_shared(serial, suite),
            }
        }
    }

    fn end_and_cause(&self, by_harness: End, status: ExitStatus) -> (End, Cause) {
        if let Some(first) = self.interruptions.first() {
            let held = self.interruptions.iter().map(|it| it.stop.held).sum();
            return (End::Stopped { held }, first.stop.cause.clone());
        }
        let is_between_tests = self.trials.running.is_empty() && !self.is_single;
        if let Some(Stop { cause, held, .. }) = &self.stop {
            let is_own_fault = is_between_tests
                && matches!(
                    cause,
                    Cause::Held {
                        breach: Breach::Limit(_),
                        ..
                    }
                );
            return (
                if is_own_fault {
                    End::Crashed
                } else {
                    End::Stopped { held: *held }
                },
                cause.clone(),
            );
        }
        if let Some(cause) = self.kernels_kill.as_ref().filter(|_| is_killed(status)) {
            let held = self.gauge.tree.peak;
            return (End::Stopped { held }, cause.clone());
        }
        let told = self.told();
        if let Some((null, message)) = told.cause_of_death(status) {
            let report = Report::refused(null, message, Fate::Aborted { needs_bytes: None });
            let end = match null.might_fit_alone() {
                true => End::Stopped {
                    held: null.wanted_bytes(),
                },
                false => End::Crashed,
            };
            if let Some(cause) = report.verdict.cause() {
                return (end, cause.clone());
            }
        }
        let moment = if self.trials.count == 0 {
            Moment::Starting
        } else {
            Moment::Running
        };
        let status = status.to_string();
        (by_harness, Cause::Ended { moment, status })
    }

    /// Concludes the interrupted tests that are guilty. The others are left among the suspects.
    fn close_interrupted(
        &mut self,
        left: &mut Aftermath,
        status: ExitStatus,
        harness: &dyn Harness,
        suite: &mut Suite,
    ) {
        for Interruption { trial, stop, .. } in std::mem::take(&mut self.interruptions) {
            let (test, is_guilty) = (self.trials.open[&trial].test, stop.guilty.is_some());
            let of_batch = self.stop.replace(stop);
            if is_guilty {
                self.conclude_at_exit(trial, (status, true), harness, suite);
                suite.convict(test);
                (left.has_progress, left.is_explained) = (true, true);
            } else {
                self.trials.open.remove(&trial);
                left.running.push(test);
            }
            self.stop = of_batch;
        }
    }

    fn close_trials(
        &mut self,
        left: &mut Aftermath,
        cause: &Cause,
        (status, reports_ends): (ExitStatus, bool),
        harness: &dyn Harness,
        suite: &mut Suite,
    ) {
        let guilty = self.stop.as_ref().and_then(|stop| stop.guilty);
        let mut culprit = None;
        if self.trials.count == 0
            && matches!(self.turn.batch.purpose, Purpose::Alone { .. })
            && !self.has_progress
        {
            self.trials.begin(self.turn.batch.tests[0]);
        }
        for serial in Vec::from_iter(self.trials.open.keys().copied()) {
            let trial = &self.trials.open[&serial];
            let (test, is_lone) = (trial.test, self.trials.count == 1);
            // If it was one of several in the list, or not left to us, it gets a process for itself.
            let is_final = matches!(self.turn.batch.purpose, Purpose::Alone { .. })
                || self.attribution == Attribution::Whole
                || !reports_ends
                || trial.said.is_some();
            if trial.verdict.is_some() && !is_lone {
                self.record_shared(serial, suite);
            } else if guilty == Some(serial)
                || (is_lone && is_final && (self.stop.is_none() || trial.verdict.is_some()))
            {
                let is_concluded = (left.end != End::LostLog)
                    && self.conclude_at_exit(serial, (status, reports_ends), harness, suite);
                match is_concluded {
                    true => (left.has_progress, culprit) = (true, Some(test)),
                    false if left.end == End::LostLog => left.running.push(test),
                    false => left.in_doubt.push(test),
                }
                left.is_explained = guilty.is_some() || self.is_single;
            } else {
                left.running.push(test);
            }
        }
        if let Some(test) = culprit.filter(|_| left.is_explained && left.end != End::Complete) {
            suite.convict(test);
        }
        if left.end != End::LostLog {
            suite.interrupt(&left.running, cause, culprit);
        }
    }

    /// Concludes and records the guilty test, or the only one. False if it is to run again.
    fn conclude_at_exit(
        &mut self,
        serial: Serial,
        (status, reports_ends): (ExitStatus, bool),
        harness: &dyn Harness,
        suite: &mut Suite,
    ) -> bool {
        let mut told = self.told();
        let mut trial = self.trials.open.remove(&serial).expect("the trial is open");
        let (test, as_said) = (trial.test, trial.verdict_as_said());
        let stop = self
            .stop
            .as_mut()
            .filter(|stop| stop.guilty == Some(serial));
        let (stopped_for, scene) = stop
            .map(|it| (it.cause.clone(), std::mem::take(&mut it.scene)))
            .unzip();
        let mut measured = Measurement {
            scene,
            absence: self.samples.absence(),
            waited: self.turn.waited,
            ..trial.measurement(told.has_allocator)
        };
        if self.trials.count == 1 && self.workers.is_empty() {
            measured.process = Some(self.own_process(stopped_for.is_some(), told.has_allocator));
            // The test's own figures compare with those that it has in a shared process. What a
            // whole process still has at its exit is no test's leavings.
            let own = measured
                .usage
                .take()
                .filter(|usage| !usage.is_uncertain && stopped_for.is_none());
            let mut whole = || Usage {
                kept: 0,
                ..self.samples.whole()
            };
            measured.usage = (measured.absence.is_none()).then(|| own.unwrap_or_else(&mut whole));
        }
        let held = measured.process.as_ref().map(|process| process.held);

        // A test that was too quick to be caught has gone over its limit all the same.
        let limit = suite.entries[test].terms.limit.clone();
        let passed_unseen = held
            .zip(limit)
            .filter(|(held, limit)| *held > limit.bytes.saturating_add(UNSEEN_EXCESS));
        let passed_unseen =
            passed_unseen
                .filter(|_| measured.posted.is_none())
                .map(|(bytes, limit)| Cause::Held {
                    bytes,
                    breach: Breach::Limit(limit),
                    with_others: false,
                });
        let ending = stopped_for
            .or(passed_unseen)
            .map_or(Ending::Exited(status), Ending::Stopped);
        let heard = match trial.said.as_ref().map(|(said, _)| said) {
            Some(Said::Failed) => Heard::Failed,
            Some(_) => Heard::Passed,
            None if reports_ends => Heard::Nothing,
            None => Heard::NoHarness,
        };
        told.needs_bytes = suite.known[test].needs;
        let mut report = judge(&told, &ending, heard);
        let is_as_said = report.verdict.cause().is_none_or(|cause| !cause.is_news());
        if measured.posted.is_some() || measured.process.is_none() {
            let (verdict, is_about_memory) = (report.verdict, report.is_about_memory);
            report = Report {
                verdict,
                is_about_memory,
                ..measured.report
            };
        }
        if is_as_said && told.attribute.is_none() && trial.said.is_some() {
            report.verdict = as_said;
        }
        if let Ending::Exited(status) = ending {
            harness.amend(&mut report, status);
        }

        if let (Ending::Exited(_), Some(cause)) = (&ending, &self.kernels_kill)
            && matches!(report.verdict, Verdict::Failed(_) | Verdict::Unknown)
        {
            report.verdict = Verdict::Failed(cause.clone());
            (report.is_about_memory, report.lacked_headroom) = (true, true);
            measured.is_killed = true;
        }
        measured.is_killed |= self.stop.is_none() && is_killed(status);

        let has_collided =
            report.lacked_headroom || (report.might_fit_alone && measured.posted.is_some());
        if let Some(cause) = report
            .verdict
            .cause()
            .filter(|_| has_collided && self.had_company)
            && trial.verdict.is_none()
            && self.turn.batch.purpose
                != (Purpose::Alone {
                    attempt: MOST_ATTEMPTS,
                })
            && harness.manner().can_repeat
            && !self.turn.has_waited_in_vain
        {
            if !suite.watcher.plan.no_rerun {
                suite.interrupt(&[test], cause, None);
                return false;
            }
            report.verdict = Verdict::Failed(Cause::NotRunAgain(cause.clone().into()));
        }
        report.verdict = match trial.verdict.take() {
            Some(given) => given,
            None => suite.conclude(test, report.verdict, trial.label()),
        };
        if !matches!(report.verdict, Verdict::Skipped(_)) {
            let at_stop = self.stop.as_ref().map(|stop| stop.held);
            suite.learn(test, held.or(at_stop).unwrap_or(0), None);
        }
        suite.record(test, Measurement { report, ..measured });
        true
    }

    fn own_process(&mut self, was_stopped: bool, has_allocator: bool) -> OwnProcess {
        let resident_at_end = self.resident_at_end();
        if let Some((exit, resident)) = self.exit.as_mut().zip(resident_at_end) {
            exit.peak_resident_bytes = resident;
        }
        let (tree, exit) = (&self.gauge.tree, self.exit.as_ref());
        OwnProcess {
            held: exit
                .filter(|_| !was_stopped)
                .map_or(tree.peak, |exit| tree.final_peak(exit)),
            resident: exit.map(|exit| exit.peak_resident_bytes),
            held_over_time: std::mem::take(&mut self.gauge.timeline),
            has_allocator,
            picture: self.link.as_ref().and_then(|link| link.picture()),
        }
    }

    /// Leaves in `unheard` the tests that are to try again for their output.
    fn close_output(&self, unheard: &mut Vec<Test>, suite: &mut Suite) {
        let (tests, lost) = (&self.turn.batch.tests, std::mem::take(unheard));
        let ended = self.trials.open.values().filter(|it| it.said.is_some());
        if tests.len() > 1 && !(lost.is_empty() && ended.count() >= tests.len()) {
            tests.iter().for_each(|&test| suite.withdraw(test));
            return unheard.clone_from(tests);
        }
        for &test in tests {
            let mut trials = self.trials.open.values().filter(|trial| trial.test == test);
            let has_failed_again =
                trials.any(|trial| matches!(trial.said, Some((Said::Failed, _))));
            suite.events.send(Event::Remark {
                test: suite.entries[test].name.clone(),
                remark: match has_failed_again && !lost.contains(&test) {
                    true => Remark::OutputRecovered,
                    false => Remark::OutputLost,
                },
            });
        }
    }
}
