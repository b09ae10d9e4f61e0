//! The tests of one binary: what applies to each, and how far each has come.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use hostalloc::__private::settings::{self, OnSkip};
use hostalloc_protocol::judge::{Report, Verdict};
use hostalloc_protocol::{Cause, TestId};

use super::harness::{Listed, Selection};
use crate::events::{Event, Measurement, Remark, Sender};
use crate::plan::Terms;
use crate::policy::batch::{Batch, Known, Purpose, Test};
use crate::store::learned::{Learned, Lesson};
use crate::watcher::Watcher;

pub struct Entry {
    pub name: String,
    pub terms: Terms,
    /// Whether it has had its verdict.
    pub is_done: bool,
    pub is_ignored: bool,
    pub has_failed: bool,
    /// The runner gave its verdict, so a repetition leaves it out.
    pub is_retired: bool,
    has_start_record: bool,
    /// What ended its first attempt, and which of the suite's breaks that was.
    first_attempt: Option<(Cause, usize)>,
}

pub struct Suite<'a> {
    pub watcher: &'a Watcher,
    pub binary: TestId,
    pub entries: Vec<Entry>,
    /// Beside `entries`.
    pub known: Vec<Known>,
    pub learned: Learned,
    pub events: Sender,
    /// The latest verdict, and whether any was a failure.
    pub last_verdict: Verdict,
    pub has_failed: bool,
    /// When the program was built.
    built: Option<SystemTime>,
    by_name: HashMap<String, Test>,
    groups: HashMap<String, usize>,
    /// For each time that a batch broke off with tests running: the test that was found guilty.
    culprits: Vec<Option<Test>>,
}

impl<'a> Suite<'a> {
    pub fn new(watcher: &'a Watcher, binary: TestId, only: Option<&str>, events: Sender) -> Self {
        let baseline = watcher.run.baseline_peaks();
        Self {
            watcher,
            learned: Learned::read(&watcher.plan.store, &baseline, &binary, only),
            binary,
            entries: Vec::new(),
            known: Vec::new(),
            events,
            last_verdict: Verdict::Passed,
            has_failed: false,
            built: (watcher.program().metadata())
                .and_then(|it| it.modified())
                .ok(),
            by_name: HashMap::new(),
            groups: HashMap::new(),
            culprits: Vec::new(),
        }
    }

    /// Adds it if it is new.
    pub fn test(&mut self, name: &str) -> Test {
        if let Some(&test) = self.by_name.get(name) {
            return test;
        }
        let terms = self.watcher.plan.terms(&self.binary.with_test(name));
        // A hog may have been mended since, and the suite must then run as its harness would run it.
        let is_current = |it: &Lesson| it.failed_in.is_none() || it.failed_in == self.built;
        let lesson = Some(self.learned.get(name))
            .filter(is_current)
            .unwrap_or_default();
        self.known.push(Known {
            limit: terms.limit.as_ref().map(|limit| limit.bytes),
            needs: terms.needs,
            is_isolated: terms.is_isolated,
            group: 0,
            peak: lesson.peak,
            kept: lesson.kept,
        });
        self.entries.push(Entry {
            name: name.into(),
            terms,
            is_done: false,
            is_ignored: false,
            has_failed: false,
            is_retired: false,
            has_start_record: false,
            first_attempt: None,
        });
        self.by_name.insert(name.into(), self.entries.len() - 1);
        self.entries.len() - 1
    }

    pub fn add_listed(&mut self, listed: Vec<Listed>) -> Vec<Test> {
        let add = |listed: Listed| {
            let (test, group) = (self.test(&listed.name), self.group(listed.group));
            let known = &mut self.known[test];
            known.group = group;
            known.is_isolated |= listed.is_isolated;
            if listed.is_ignored {
                (known.needs, known.peak, known.kept) = (None, 0, 0);
                self.entries[test].is_ignored = true;
            }
            test
        };
        listed.into_iter().map(add).collect()
    }

    /// Adds it if it is new.
    pub fn group(&mut self, name: String) -> usize {
        let count = self.groups.len();
        *self.groups.entry(name).or_insert(count)
    }

    /// These, or else all, are to have another verdict.
    pub fn reopen(&mut self, tests: &[Test]) {
        let all = 0..if tests.is_empty() {
            self.entries.len()
        } else {
            0
        };
        for test in tests.iter().copied().chain(all) {
            self.entries[test].is_done = self.entries[test].is_retired;
        }
    }

    pub fn id(&self, test: Test) -> TestId {
        self.binary.with_test(&self.entries[test].name)
    }

    pub fn names(&self, tests: &[Test]) -> Vec<String> {
        tests
            .iter()
            .map(|&test| self.entries[test].name.clone())
            .collect()
    }

    pub fn selection(&self, batch: &Batch) -> Selection<'_> {
        let name = |&test: &Test| &*self.entries[test].name;
        match batch.purpose {
            Purpose::Everything => Selection::Everything,
            Purpose::Alone { .. } => Selection::Alone(name(&batch.tests[0])),
            Purpose::Part | Purpose::Output => Selection::Part {
                tests: batch.tests.iter().map(name).collect(),
                threads: batch.threads,
            },
        }
    }

    /// The terms that all tests of `batch` have, or that one with no entry has.
    pub fn terms_of(&self, batch: &Batch) -> Terms {
        match batch.tests.first() {
            Some(&test) => self.entries[test].terms.clone(),
            None => self.watcher.plan.terms(&self.binary),
        }
    }

    pub fn record_start(&mut self, test: Test) {
        let entry = &mut self.entries[test];
        if !entry.is_ignored && !std::mem::replace(&mut entry.has_start_record, true) {
            self.events.send(Event::Started(self.id(test)));
        }
    }

    /// Gives `test` its verdict, and returns that as it stands after `HOSTALLOC_ON_SKIP`.
    pub fn conclude(&mut self, test: Test, verdict: Verdict, label: Option<String>) -> Verdict {
        let verdict = verdict.heeding_skips(settings::get().on_skip == OnSkip::Fail);
        let entry = &mut self.entries[test];
        (entry.is_done, entry.has_failed) = (true, matches!(verdict, Verdict::Failed(_)));
        entry.is_retired |= verdict.cause().is_some_and(Cause::is_news);
        self.has_failed |= entry.has_failed;
        (self.watcher.has_failed_a_test).fetch_or(entry.is_retired && entry.has_failed, Relaxed);
        self.last_verdict = verdict.clone();
        self.events.send(Event::Ended {
            test: entry.name.clone(),
            label,
            verdict: verdict.clone(),
        });
        verdict
    }

    /// Records a test that has been concluded.
    pub fn record(&mut self, test: Test, measured: Measurement) {
        self.record_start(test);
        let entry = &mut self.entries[test];
        entry.has_start_record = false;
        let first_attempt = entry.first_attempt.as_ref().map(|(cause, _)| cause.clone());
        let known = self.known[test];
        self.events.send(Event::Measured(Box::new(Measurement {
            id: self.id(test),
            limit: known.limit,
            needs: known.needs,
            first_attempt,
            ..measured
        })));
    }

    /// Concludes and records tests that never began.
    pub fn refuse(&mut self, tests: &[Test], report: &Report, waited: Duration) {
        for &test in tests {
            if self.entries[test].is_ignored {
                self.conclude(test, Verdict::Skipped(Cause::Reported(String::new())), None);
                continue;
            }
            let mut measured = Measurement {
                report: report.clone(),
                waited,
                ..Measurement::default()
            };
            measured.report.verdict = self.conclude(test, measured.report.verdict, None);
            self.record(test, measured);
        }
    }

    /// A failure that is no one test's.
    pub fn fail_binary(&mut self, cause: Cause) {
        self.has_failed = true;
        self.events.send(Event::Started(self.binary.clone()));
        self.events.send(Event::Measured(Box::new(Measurement {
            id: self.binary.clone(),
            report: Verdict::Failed(cause).into(),
            ..Measurement::default()
        })));
    }

    pub fn learn(&mut self, test: Test, peak: usize, kept: Option<usize>) {
        let (entry, name) = (&self.entries[test], &self.entries[test].name);
        let before = self.learned.get(name);
        let kept = kept.unwrap_or(before.kept);
        self.learned.set(
            name,
            Lesson {
                peak,
                kept,
                failed_in: self.built.filter(|_| entry.has_failed && entry.is_retired),
                ..before
            },
        );
    }

    /// `test` will run again, so this attempt does not count.
    pub fn withdraw(&self, test: Test) {
        let test = self.entries[test].name.clone();
        self.events.send(Event::Withdrawn { test });
    }

    /// Notes that these lose their attempt to `cause`, and will run again.
    pub fn interrupt(&mut self, tests: &[Test], cause: &Cause, culprit: Option<Test>) {
        let cause = match cause {
            Cause::NotRunAgain(shortage) => shortage,
            other => other,
        };
        for &test in tests {
            let entry = &mut self.entries[test];
            entry
                .first_attempt
                .get_or_insert((cause.clone(), self.culprits.len()));
            self.withdraw(test);
        }
        self.culprits.extend((!tests.is_empty()).then_some(culprit));
    }

    /// `test` has broken a bound or crashed by itself, which explains its first attempt too.
    pub fn convict(&mut self, test: Test) {
        if let Some((_, index)) = self.entries[test].first_attempt {
            self.culprits[index].get_or_insert(test);
            self.entries[test].first_attempt = None;
        }
    }

    /// A test that was killed halfway may have left files behind, which fail it the second time.
    pub fn remark_on_interruptions(&self) {
        for entry in self.entries.iter().filter(|entry| entry.has_failed) {
            if let Some((Cause::Held { .. } | Cause::Ended { .. }, index)) = entry.first_attempt {
                let culprit = self.culprits[index].map(|test| self.entries[test].name.clone());
                self.events.send(Event::Remark {
                    test: entry.name.clone(),
                    remark: Remark::Interrupted { culprit },
                });
            }
        }
    }
}
