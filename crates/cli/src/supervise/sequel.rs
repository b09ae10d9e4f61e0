//! Gives the schedule its facts, and carries out what it finds.

use std::io::{self, ErrorKind};

use hostalloc_protocol::judge::{Report, Verdict};
use hostalloc_protocol::{Breach, Cause};

use super::Conclusion;
use super::finish::{Exited, Finished};
use super::harness::Harness;
use super::pressure::Pressure;
use super::running::Running;
use super::suite::Suite;
use super::turn::Turn;
use crate::events::{Event, Remark, Sender};
use crate::policy::batch::{self, Batch, Pile, Purpose, Room, Test};
use crate::policy::schedule::{End, Finding, Schedule};
use crate::report::Request;
use crate::store::learned::Lesson;
use crate::store::run::Note;
use crate::terminal::warn;
use crate::watcher::Watcher;

pub struct Sequel {
    pub schedule: Schedule,
    /// The last batch of several tests that broke off: why, and what had piled up in it.
    last_break: Option<(Cause, Pile)>,
    /// Crashes that no test has repeated so far. One that was not known to have begun still may.
    unrepeated: Vec<Cause>,
    has_failed_apart: bool,
    exited: Exited,
    batches: usize,
}

impl Sequel {
    pub fn plan<'a>(
        watcher: &'a Watcher,
        harness: &mut dyn Harness,
        events: Sender,
        pressure: &Pressure,
        requests: Option<&[Request]>,
    ) -> io::Result<(Suite<'a>, Self)> {
        let (manner, binary) = (harness.manner(), harness.binary());
        let mut listed = manner.lists_cheaply.then(|| harness.list()).transpose()?;
        let only = listed
            .as_ref()
            .filter(|listed| listed.len() == 1)
            .map(|it| &*it[0].name);
        let mut suite = Suite::new(watcher, binary, only, events);
        let of_binary = suite.learned.get("");
        if listed.is_none() && (watcher.plan.may_divide(&suite.binary) || of_binary.pile.is_some())
        {
            listed = Some(harness.list()?);
        }
        let available = pressure.spare().saturating_add(pressure.held_by_peers());
        let room = Room {
            threads: harness.manner().threads,
            capacity: pressure.capacity().min(available).max(1),
            overlaps: watcher.plan.isolate,
            adds_up: of_binary.adds_up,
            pile: of_binary.pile,
        };
        let mut batches = match listed {
            Some(listed) => {
                suite.add_listed(listed);
                batch::divide(&suite.known, room)
            }
            None => Vec::new(),
        };
        if let Some(requests) = requests {
            batches = super::again::batches(requests, &mut suite, room.capacity);
        }
        if batches.is_empty() {
            let peak = suite.learned.highest_peak().saturating_mul(manner.threads);
            batches.push(Batch {
                tests: Vec::new(),
                purpose: Purpose::Everything,
                threads: manner.threads,
                share_bytes: if manner.lists_cheaply {
                    0
                } else {
                    peak.min(room.capacity)
                },
                overlaps: false,
            });
        }
        let sequel = Self {
            // A rerun may ask for all that there could be.
            schedule: Schedule::new(
                batches,
                Room {
                    capacity: pressure.capacity(),
                    ..room
                },
            ),
            last_break: None,
            unrepeated: Vec::new(),
            has_failed_apart: false,
            exited: Exited::NeverStarted(None),
            batches: 0,
        };
        Ok((suite, sequel))
    }

    pub fn next<'a>(
        &mut self,
        running: impl ExactSizeIterator<Item = &'a Batch>,
        is_waiting: bool,
        harness: &dyn Harness,
        suite: &mut Suite,
    ) -> Option<Turn> {
        let batch = self.schedule.next(running, is_waiting)?;
        self.batches += 1;
        if let Some(source) = (self.batches > 1)
            .then(|| harness.changed_source())
            .flatten()
        {
            let report = Verdict::Failed(Cause::StaleBinary { source }).into();
            for batch in [batch].into_iter().chain(self.schedule.abandon()) {
                refuse(&batch, &report, Default::default(), suite);
            }
            return None;
        }
        let name = match batch.tests[..] {
            [only] => suite.id(only).name().into(),
            _ => suite.binary.binary.clone(),
        };
        let needs = match batch.tests.first() {
            Some(&test) => suite.known[test].needs,
            None if harness.manner().lists_cheaply => None,
            None => suite.terms_of(&batch).needs,
        };
        Some(Turn::new(batch, name, needs, harness.manner().threads))
    }

    /// The batch cannot start. `error` is the system's reason, if that is why.
    pub fn refuse(
        &mut self,
        turn: &Turn,
        report: &Report,
        error: Option<ErrorKind>,
        suite: &mut Suite,
    ) {
        self.exited = Exited::NeverStarted(error);
        refuse(&turn.batch, report, turn.waited, suite);
    }

    /// The user has asked the run to end.
    pub fn give_up(&mut self, exited: Exited) {
        self.exited = exited;
        self.schedule.abandon();
    }

    pub fn after(
        &mut self,
        running: &Running,
        finished: Finished,
        harness: &mut dyn Harness,
        suite: &mut Suite,
    ) {
        let (mut batch, mut left) = (running.turn.batch.clone(), finished.left);
        self.exited = finished.exited;
        let is_broken = !matches!(left.end, End::Complete | End::GaveUp);
        if is_broken && batch.tests.is_empty() && !harness.manner().lists_cheaply {
            match harness.list() {
                Ok(listed) => batch.tests = suite.add_listed(listed),
                Err(error) => suite.fail_binary(Cause::CannotStart {
                    program: "the listing of the remaining tests".into(),
                    error: error.to_string(),
                }),
            }
        }
        if batch.purpose == Purpose::Everything {
            // A harness may have learned only from this batch how many it runs at once.
            batch.threads = harness.manner().threads;
        }
        let is_unstarted = |test: &Test| {
            !suite.entries[*test].is_done
                && !left.running.contains(test)
                && !left.in_doubt.contains(test)
        };
        left.unstarted = batch.tests.iter().copied().filter(is_unstarted).collect();
        if left.end == End::Crashed && left.is_explained && harness.runs_ahead() {
            self.unrepeated
                .pop_if(|earlier| is_same_crash(earlier, &finished.cause));
        }
        let has_failed_by_itself = |&test: &Test| {
            let entry = &suite.entries[test];
            entry.has_failed && !entry.is_retired && !suite.known[test].is_isolated
        };
        self.has_failed_apart |= matches!(batch.purpose, Purpose::Part | Purpose::Alone { .. })
            && batch.tests.len() < suite.entries.len()
            && batch.tests.iter().any(has_failed_by_itself);
        let has_given_up = left.end == End::GaveUp;
        if (left.end, batch.purpose) == (End::Complete, Purpose::Part) {
            let report = Verdict::Failed(Cause::Vanished).into();
            suite.refuse(&left.unstarted, &report, Default::default());
        }
        if is_broken && matches!(batch.purpose, Purpose::Everything | Purpose::Part) {
            let pile = Pile {
                held: left.peak,
                kept: running.kept,
            };
            self.last_break = Some((finished.cause, pile));
        }
        if let Some(finding) = self.schedule.after(&batch, left, &suite.known)
            && let Some((cause, pile)) = self.last_break.take()
        {
            self.act_on(finding, cause, pile, suite);
        }
        let failures = || suite.entries.iter().filter(|it| it.has_failed).count();
        if has_given_up || harness.most_failures().is_some_and(|it| failures() >= it) {
            self.schedule.abandon();
        } else if self.schedule.is_empty() {
            self.repeat(harness, suite);
        }
    }

    fn act_on(&mut self, finding: Finding, cause: Cause, pile: Pile, suite: &mut Suite) {
        let (binary, of_binary) = (suite.binary.clone(), suite.learned.get(""));
        match finding {
            Finding::CannotBegin(tests) => {
                let cause = match cause {
                    Cause::Held { .. } => Cause::NotBegun(cause.into()),
                    other => other,
                };
                suite.refuse(&tests, &Verdict::Failed(cause).into(), Default::default());
            }
            Finding::Unrepeated(tests) => self.unrepeated.push(Cause::Unrepeated {
                cause: cause.into(),
                running: suite.names(&tests),
            }),
            Finding::Crowded { threads } => {
                let adds_up = matches!(
                    cause,
                    Cause::Held {
                        breach: Breach::Limit(_),
                        ..
                    }
                );
                suite.learned.set(
                    "",
                    Lesson {
                        adds_up,
                        ..of_binary
                    },
                );
                suite.watcher.run.note(&Note::Crowded { binary, threads });
            }
            Finding::PiledUp => {
                let pile = Some(pile).filter(|pile| pile.kept > 0).or(of_binary.pile);
                suite.learned.set("", Lesson { pile, ..of_binary });
                suite.watcher.run.note(&Note::PiledUp { binary });
            }
        }
    }

    /// A test that was stopped or crashed is left out, since it would cost a process each time.
    fn repeat(&mut self, harness: &mut dyn Harness, suite: &mut Suite) {
        let is_wanted = |&test: &Test| !suite.entries[test].is_retired;
        let tests = Vec::from_iter((0..suite.entries.len()).filter(is_wanted));
        if !tests.is_empty() && harness.repeats(tests.len()) {
            suite.reopen(&tests);
            self.schedule.repeat(&tests, &suite.known);
        }
    }

    pub fn conclude(self, mut suite: Suite) -> Conclusion {
        for cause in self.unrepeated {
            suite.fail_binary(cause);
        }
        if self.has_failed_apart {
            let binary = suite.binary.clone();
            suite.watcher.run.note(&Note::FailedApart { binary });
        }
        suite.remark_on_interruptions();
        let named = suite.watcher.plan.name.iter();
        let named = named.map(|name| suite.binary.with_test(name));
        let tests = (0..suite.entries.len()).map(|test| suite.id(test));
        suite.watcher.note_matches(tests.chain(named));
        if let Err(error) = suite.learned.save() {
            let store = &suite.watcher.plan.store;
            warn(format_args!(
                "warning: cannot keep the peaks in {store:?}: {error}"
            ));
        }
        Conclusion {
            has_failed: suite.has_failed,
            verdict: suite.last_verdict,
            exited: self.exited,
            was_asked_to_end: false,
            tests: suite.entries.into_iter().map(|entry| entry.name).collect(),
        }
    }
}

fn is_same_crash(unrepeated: &Cause, later: &Cause) -> bool {
    let status = |cause: &Cause| match cause {
        Cause::Ended { status, .. } => Some(status.clone()),
        _ => None,
    };
    matches!(unrepeated, Cause::Unrepeated { cause, .. } if status(cause) == status(later))
}

fn refuse(batch: &Batch, report: &Report, waited: std::time::Duration, suite: &mut Suite) {
    match (batch.purpose, report.verdict.cause()) {
        (Purpose::Output, _) => {
            for test in suite.names(&batch.tests) {
                let remark = Remark::OutputLost;
                suite.events.send(Event::Remark { test, remark });
            }
        }
        (_, Some(cause)) if batch.tests.is_empty() => match &report.verdict {
            // With no list of its tests, the program is skipped as one.
            Verdict::Skipped(_) => {
                let name = suite.watcher.plan.name.clone().unwrap_or_default();
                let test = suite.test(&name);
                suite.refuse(&[test], report, waited)
            }
            _ => suite.fail_binary(cause.clone()),
        },
        _ => suite.refuse(&batch.tests, report, waited),
    }
}
