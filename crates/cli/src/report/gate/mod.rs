//! `--baseline`: fails a run whose tests have grown since an earlier report.

mod baseline;
mod compare;
mod findings;
mod tolerance;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use hostalloc_protocol::TestId;

use super::Tolerances;
use super::ranking::Ranking;
use baseline::Baseline;
use compare::Rules;
pub use findings::{Figure, Findings, Growth};
pub use tolerance::Tolerance;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct GateArgs {
    /// An earlier JSON report. Exit with 1 if a test has grown past the tolerance
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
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
    /// `None` if neither `--baseline` nor the configuration file names a baseline.
    pub fn load(&self, configured_baseline: Option<&Path>) -> Result<Option<Gate>> {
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
            let bytes = earlier
                .held_bytes
                .or(earlier.peak_bytes.max(earlier.resident_bytes));
            Some((key.id(), bytes?))
        })
    }

    /// Judges what the runner has just run, held bytes included, and says what it found.
    pub fn judge_run(&self, ranking: &Ranking, tolerances: &Tolerances) -> Result<bool> {
        self.compare(ranking, tolerances, true).conclude()
    }

    /// Compares peaks, and whatever `--gate` adds.
    pub(super) fn compare_report<'a>(
        &self,
        ranking: &'a Ranking,
        tolerances: &Tolerances,
    ) -> Findings<'a> {
        self.compare(ranking, tolerances, self.checks.contains(&Check::Resident))
    }

    fn compare<'a>(
        &self,
        ranking: &'a Ranking,
        tolerances: &Tolerances,
        held: bool,
    ) -> Findings<'a> {
        let mut findings = Findings::new(ranking.unreadable);
        // Only the runner's records of a whole binary stand for its tests.
        let watched = (ranking.processes.iter()).filter(|(_, runs)| runs.held_bytes.is_some());
        for row in ranking.tests.iter().chain(watched) {
            let tolerance = (tolerances.of_test)(&row.0.id())
                .or(self.tolerance)
                .or(tolerances.default);
            let rules = Rules {
                tolerance: tolerance.unwrap_or(Tolerance::DEFAULT),
                checks: &self.checks,
                held,
            };
            rules.judge(self.baseline.get(&row.0), row, &mut findings);
        }
        findings.sort();
        findings
    }
}
