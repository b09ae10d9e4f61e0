//! Holds a run against its baseline.

use anyhow::{Result, ensure};

use crate::config::Config;
use crate::report::{Gate, Ranking};
use crate::store::run::Run;

/// Says whether no test has grown.
pub fn judge(gate: &Gate, run: &Run, tests: usize, config: Config) -> Result<bool> {
    ensure!(
        tests > 0,
        "no test ran, so there is nothing to hold against the baseline"
    );
    gate.judge_run(&Ranking::read(&[run.records()])?, &config.into_tolerances())
}
