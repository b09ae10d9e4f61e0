//! The tests of one batch, from the harness's word that they have begun to their records.
//!
//! A test gets its verdict as soon as it ends, and its record once the sampler's figures for it are
//! final. If it has the process to itself, both wait for the end of the process.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use hostalloc_protocol::Cause;
use hostalloc_protocol::judge::{Report, Verdict};

use super::harness::{Harness, Said};
use super::suite::Suite;
use crate::events::{Measurement, Posted};
use crate::policy::batch::Test;
use crate::sampling::{Owner, Start, Usage};
use crate::system::Pid;

/// The sampler may know of a test before its harness has reported it. An owner that has found no
/// test in this many reads, such as a thread that a constructor starts, is none.
const MOST_TRIES: u32 = 8;
/// An owner's test is among the oldest this many that have none.
const MOST_CANDIDATES: usize = 1024;

/// One attempt at one test.
pub struct Trial {
    pub test: Test,
    pub since: Instant,
    pub owner: Option<Owner>,
    /// The process that runs it, if the batch has several that run tests.
    pub worker: Option<Pid>,
    /// Whether another test ran in the process at the same time.
    pub had_company: bool,
    /// Whether none ran before it.
    pub is_first: bool,
    /// What the process held at the first look after it began.
    pub held_at_start: Option<usize>,
    pub was_called_slow: bool,
    started: SystemTime,
    duration: Option<Duration>,
    /// The harness's word, and its label.
    pub said: Option<(Said, Option<String>)>,
    pub posted: Option<(Report, Posted)>,
    /// `Some` once it has been concluded.
    pub verdict: Option<Verdict>,
    pub usage: Option<Usage>,
}

impl Trial {
    /// The harness's word, unless the test has said more of itself.
    pub fn verdict_as_said(&self) -> Verdict {
        let posted = self.posted.as_ref().map(|(report, _)| &report.verdict);
        match (self.said.as_ref().map(|(said, _)| said), posted) {
            (Some(Said::Failed), Some(own @ Verdict::Failed(_))) => own.clone(),
            (Some(Said::Failed), _) => {
                Verdict::Failed(Cause::Reported("its harness reported a failure".into()))
            }
            (_, Some(own @ Verdict::Skipped(_))) => own.clone(),
            (Some(Said::Skipped(why) | Said::Ignored(why)), _) => {
                Verdict::Skipped(Cause::Reported(why.clone()))
            }
            _ => Verdict::Passed,
        }
    }

    pub fn label(&self) -> Option<String> {
        self.said.as_ref()?.1.clone()
    }

    /// What it measured in a shared process. The verdict is left for the caller to fill in.
    pub fn measurement(&mut self, has_allocator: bool) -> Measurement {
        let (report, posted) = self.posted.take().unzip();
        let mut report = report.unwrap_or_default();
        report.counted = report.counted.filter(|_| has_allocator);
        Measurement {
            report,
            posted,
            time: Some((self.started, self.duration.unwrap_or(self.since.elapsed()))),
            usage: self.usage.take(),
            ..Measurement::default()
        }
    }
}

/// Numbers the trials of a batch as they begin.
pub type Serial = usize;

#[derive(Default)]
pub struct Trials {
    /// Those that have no record yet.
    pub open: BTreeMap<Serial, Trial>,
    pub running: Vec<Serial>,
    /// How many have begun.
    pub count: usize,
    /// For each that has begun: its test, its start and its end.
    pub history: Vec<(Test, Instant, Option<Instant>)>,
    /// Those that have ended as [`Said::Unclear`], oldest first.
    pub unclear: VecDeque<(Test, Serial)>,
    ownerless: VecDeque<(Serial, Test)>,
    early_owners: Vec<(Start, u32)>,
    early_figures: Vec<(Owner, Usage)>,
    by_owner: HashMap<Owner, Serial>,
}

impl Trials {
    pub fn begin(&mut self, test: Test) -> Serial {
        let had_company = !self.running.is_empty();
        self.each_running(|trial| trial.had_company = true);
        let trial = Trial {
            test,
            since: Instant::now(),
            owner: None,
            worker: None,
            had_company,
            is_first: self.count == 0,
            held_at_start: None,
            was_called_slow: false,
            started: SystemTime::now(),
            duration: None,
            said: None,
            posted: None,
            verdict: None,
            usage: None,
        };
        let serial = self.count;
        self.count += 1;
        self.history.push((test, trial.since, None));
        self.open.insert(serial, trial);
        self.running.push(serial);
        self.ownerless.push_back((serial, test));
        serial
    }

    /// It has a worker to itself, in which it `is_first` or not.
    pub fn begin_in(&mut self, worker: Pid, is_first: bool, test: Test) -> Serial {
        let serial = self.begin(test);
        self.each_running(|trial| trial.had_company = false);
        self.open
            .entry(serial)
            .and_modify(|trial| (trial.worker, trial.is_first) = (Some(worker), is_first));
        serial
    }

    /// `None` if it was not running.
    pub fn end(&mut self, test: Test) -> Option<Serial> {
        let index = self
            .running
            .iter()
            .position(|serial| self.open[serial].test == test)?;
        let serial = self.running.remove(index);
        let trial = self.open.get_mut(&serial)?;
        trial.duration = Some(trial.since.elapsed());
        self.history[serial].2 = Some(Instant::now());
        Some(serial)
    }

    pub fn running(&self) -> impl Iterator<Item = &Trial> {
        self.running.iter().map(|serial| &self.open[serial])
    }

    pub fn each_running(&mut self, mut change: impl FnMut(&mut Trial)) {
        for serial in &self.running {
            self.open.get_mut(serial).into_iter().for_each(&mut change);
        }
    }

    /// Pairs the sampler's owners with the trials, which begin in the same order, and gives them
    /// their figures. Returns those that got some.
    pub fn pair(
        &mut self,
        starts: Vec<Start>,
        mut settled: Vec<(Owner, Usage)>,
        harness: &dyn Harness,
        suite: &Suite,
    ) -> Vec<Serial> {
        let new = starts.into_iter().map(|start| (start, 0));
        for (start, tries) in std::mem::take(&mut self.early_owners)
            .into_iter()
            .chain(new)
        {
            let is_its = |&(_, test): &(_, Test)| {
                harness.is_labelled(&suite.entries[test].name, &start.label)
            };
            let mut oldest = self.ownerless.iter().take(MOST_CANDIDATES);
            match oldest
                .position(is_its)
                .and_then(|index| self.ownerless.remove(index))
            {
                Some((serial, _)) => {
                    self.by_owner.insert(start.owner, serial);
                    self.open
                        .entry(serial)
                        .and_modify(|trial| trial.owner = Some(start.owner));
                }
                None if tries < MOST_TRIES => self.early_owners.push((start, tries + 1)),
                None => {}
            }
        }
        let early: HashSet<_> = self
            .early_owners
            .iter()
            .map(|(start, _)| start.owner)
            .collect();
        settled.append(&mut self.early_figures);
        self.early_figures
            .extend(settled.extract_if(.., |(owner, _)| early.contains(owner)));
        settled
            .into_iter()
            .filter_map(|(owner, usage)| self.settle(owner, usage))
            .collect()
    }

    /// Returns the trial that the figures are for.
    pub fn settle(&mut self, owner: Owner, usage: Usage) -> Option<Serial> {
        let serial = self.by_owner.remove(&owner)?;
        self.open.get_mut(&serial)?.usage = Some(usage);
        Some(serial)
    }
}
