//! `--baseline`: fails a run whose tests have grown since an earlier report.

mod again;
mod baseline;
mod compare;
mod findings;
mod fixtures;
mod handover;
mod matching;
mod save;
mod tolerance;

#[cfg(fuzzing)]
pub mod fuzzing {
    pub use super::{baseline::read as read_baseline, save::write as write_baseline};
}

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use hostalloc_protocol::TestId;
use serde::{Deserialize, Serialize};

use super::Tolerances;
use super::ranking::{Ranking, Row};
pub use again::{Remeasurement, Request};
use baseline::Baseline;
use compare::{COMMAND_RUNNER, Comparison};
pub use findings::{Figure, Findings, Growth};
use fixtures::Fixtures;
pub use tolerance::Tolerance;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct GateArgs {
    /// A saved baseline, or an earlier JSON report. Exit with 1 if a test has grown past the tolerance
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,

    /// Write the figures of the tests that ran into this baseline, and keep its other entries
    #[arg(long, value_name = "FILE")]
    save_baseline: Option<PathBuf>,

    /// More to hold against the baseline: allocations, skips or resident, with commas between
    #[arg(
        long,
        value_name = "CHECKS",
        value_delimiter = ',',
        value_parser = Check::parse
    )]
    gate: Vec<Check>,

    /// Growth to let pass: a percentage, a size, or the larger of both [default: 10%,1MiB]
    #[arg(long, value_name = "GROWTH")]
    tolerance: Option<Tolerance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
enum Check {
    Allocations,
    Skips,
    Resident,
}

impl Check {
    fn parse(word: &str) -> Result<Self, &'static str> {
        Self::from_str(word.trim(), true).or(Err("the checks are allocations, skips and resident"))
    }
}

impl GateArgs {
    /// `None` if neither `--baseline` nor the configuration file names a baseline. It also refuses
    /// a file that `--save-baseline` could not renew, before any test has run.
    pub fn load(&self, configured_baseline: Option<&Path>) -> Result<Option<Gate>> {
        self.save_baseline.as_deref().map(save::check).transpose()?;
        // Whoever renews a baseline has accepted the growth, and may not have the file yet.
        let configured_baseline = configured_baseline.filter(|_| self.save_baseline.is_none());
        let Some(path) = self.baseline.as_deref().or(configured_baseline) else {
            ensure!(
                self.gate.is_empty() && self.tolerance.is_none(),
                "--gate and --tolerance need --baseline FILE"
            );
            return Ok(None);
        };
        Ok(Some(Gate {
            baseline: baseline::read(path)?,
            checks: self.gate.clone(),
            tolerance: self.tolerance,
        }))
    }

    pub fn saves(&self) -> bool {
        self.save_baseline.is_some()
    }

    /// Obeys `--save-baseline`. `is_gone` is asked about each entry whose test did not run, with
    /// its binary's kind, and says whether the suite no longer has that test.
    pub fn save(
        &self,
        ranking: &Ranking,
        is_gone: impl Fn(&TestId, Option<&str>) -> bool,
    ) -> Result<()> {
        match &self.save_baseline {
            Some(path) => save::renew(path, &gated_rows(ranking), is_gone),
            None => Ok(()),
        }
    }
}

pub struct Gate {
    baseline: Baseline,
    checks: Vec<Check>,
    tolerance: Option<Tolerance>,
}

impl Gate {
    /// What each test took when the baseline was made.
    pub fn peaks(&self) -> impl Iterator<Item = (TestId, u64)> {
        self.baseline.iter().filter_map(|(key, earlier)| {
            let bytes = (earlier.held).or(earlier.peak_bytes().max(earlier.resident));
            Some((key.id(), bytes?))
        })
    }

    /// The binaries whose tests had a process each in the baseline, and those that were one test.
    pub fn isolated_and_whole_binaries(&self) -> (Vec<TestId>, Vec<TestId>) {
        let mut binaries = BTreeMap::<_, Vec<_>>::new();
        for (key, earlier) in self
            .baseline
            .iter()
            .filter(|(_, it)| it.peak_bytes().is_some())
        {
            binaries
                .entry(&key.binary)
                .or_default()
                .push((key, earlier));
        }
        let (mut isolated, mut whole) = (Vec::new(), Vec::new());
        for entries in binaries.values() {
            if entries
                .iter()
                .all(|(_, it)| it.held.is_some() && !it.shared_process)
            {
                match entries[..] {
                    [(key, _)] if key.test.is_empty() => whole.push(key.id()),
                    // An only test has its process to itself however it is run.
                    [] | [_] => {}
                    [(key, _), ..] => isolated.push(key.id().with_test("")),
                }
            }
        }
        (isolated, whole)
    }

    /// Whether the baseline has the command `id` as one test, and none of its cases. An entry that
    /// `is_named` and was sampled may be a program's one selected case.
    pub fn has_whole_command(&self, id: &TestId, is_named: bool) -> bool {
        let mut entries = self
            .baseline
            .iter()
            .filter(|(key, _)| key.binary.name == id.binary);
        let has_cases = (entries.clone()).any(|(key, it)| {
            !key.test.is_empty() && it.setup.runner.as_deref() != Some(COMMAND_RUNNER)
        });
        !has_cases
            && entries.any(|(key, it)| *key.test == id.test && !(is_named && it.sampled.is_some()))
    }

    /// Judges what the runner has just run, and says what it found.
    pub fn judge_run(&self, ranking: &Ranking, tolerances: &Tolerances) -> Result<bool> {
        self.compare(ranking, tolerances).conclude()
    }

    pub(super) fn compare<'a>(
        &self,
        ranking: &'a Ranking,
        tolerances: &Tolerances,
    ) -> Findings<'a> {
        let rows = gated_rows(ranking);
        let matches = matching::pair(&self.baseline, &rows);
        let fixtures = Fixtures::of_each_binary(&self.baseline, &matches);
        let no_fixtures = Fixtures::default();
        let is_new_command = |((_, runs), earlier): &matching::Match| {
            earlier.is_none() && runs.setup.runner.as_deref() == Some(COMMAND_RUNNER)
        };
        let mut findings = Findings {
            unreadable: ranking.unreadable,
            not_run: matching::unmatched(&self.baseline, &matches)
                .filter(|key| !key.test.is_empty())
                .count(),
            is_one_new_test: ranking.tests.len() <= 1
                && matches.first().is_some_and(is_new_command),
            ..Findings::default()
        };
        for &(row, earlier) in &matches {
            let tolerance = (tolerances.of_test)(&row.0.id())
                .or(self.tolerance)
                .or(tolerances.default);
            let comparison = Comparison {
                tolerance: tolerance.unwrap_or(Tolerance::DEFAULT),
                checks: &self.checks,
                fixtures: (earlier.and_then(|(key, _)| fixtures.get(&*key.binary)))
                    .unwrap_or(&no_fixtures),
            };
            comparison.judge(earlier.map(|(_, earlier)| earlier), row, &mut findings);
        }
        findings.sort();
        findings
    }
}

/// Of the records of whole processes, only the runner's stand for their tests.
fn gated_rows(ranking: &Ranking) -> Vec<&Row> {
    let watched = (ranking.processes.iter()).filter(|(_, runs)| runs.held_bytes.is_some());
    ranking.tests.iter().chain(watched).collect()
}
