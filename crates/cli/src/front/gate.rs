//! Holds a run against its baseline, and saves a new one.

use std::collections::{HashMap, HashSet};
use std::fs;

use anyhow::{Context, Result, ensure};
use hostalloc_protocol::TestId;

use crate::cargo::Workspace;
use crate::config::Config;
use crate::plan::{Plan, ROSTER_PREFIX, Roster, Runner};
use crate::report::{Gate, GateArgs, Ranking, Tolerances};
use crate::store::learned;
use crate::store::run::Run;

/// What `--baseline` and `--save-baseline` ask of a run.
pub struct Baselines {
    args: GateArgs,
    gate: Option<(Gate, Tolerances)>,
}

impl Baselines {
    /// Also has `plan` measure as the baseline was measured.
    pub fn load(args: &GateArgs, workspace: Option<&Workspace>, plan: &mut Plan) -> Result<Self> {
        let gate = match args.load(plan.config.baseline.as_deref())? {
            Some(gate) => Some((gate, Config::load(workspace)?.into_tolerances())),
            None => None,
        };
        (plan.has_baseline, plan.saves_baseline) = (gate.is_some(), args.saves());
        if let Some((gate, _)) = gate.as_ref().filter(|_| plan.runner == Runner::Test) {
            (plan.isolated_by_baseline, plan.whole_by_baseline) =
                gate.isolated_and_whole_binaries();
        }
        let args = args.clone();
        Ok(Self { args, gate })
    }

    pub fn tell_watchers(&self, run: &Run) -> Result<()> {
        let Some((gate, tolerances)) = &self.gate else {
            return Ok(());
        };
        // Without it, a fresh machine only has no schedule.
        let _ = learned::write_peaks(&run.baseline_peaks(), gate.peaks());
        (gate.hand_over(&run.0, tolerances)).context("cannot pass the baseline on")
    }

    /// Says whether no test has grown. A run that `is_full` left no test out.
    pub fn conclude(&self, run: &Run, runner: Runner, tests: usize, is_full: bool) -> Result<bool> {
        if self.gate.is_none() && !self.args.saves() {
            return Ok(true);
        }
        ensure!(
            tests > 0,
            "no test ran, so there is nothing for the baseline"
        );
        let ranking = Ranking::read(&[run.records()])?;
        let verdict =
            (self.gate.as_ref()).map(|(gate, tolerances)| gate.judge_run(&ranking, tolerances));
        let rosters = rosters(run);
        self.args.save(&ranking, |id, kind| {
            let roster = rosters.get(&binary_key(id, kind));
            // Only `cargo test` starts every binary, even one whose tests are all left out.
            is_full && roster.map_or(runner == Runner::Test, |tests| !tests.contains(&id.test))
        })?;
        verdict.unwrap_or(Ok(true))
    }
}

type BinaryKey = (String, String, Option<String>);

fn binary_key(id: &TestId, kind: Option<&str>) -> BinaryKey {
    (id.package.clone(), id.binary.clone(), kind.map(Into::into))
}

fn rosters(run: &Run) -> HashMap<BinaryKey, HashSet<String>> {
    let files = fs::read_dir(&run.0).into_iter().flatten().flatten();
    let files = files.filter(|file| {
        file.file_name()
            .to_string_lossy()
            .starts_with(ROSTER_PREFIX)
    });
    let rosters =
        files.filter_map(|file| serde_json::from_slice(&fs::read(file.path()).ok()?).ok());
    let entry = |it: Roster| {
        (
            binary_key(&it.binary, it.kind.as_deref()),
            it.tests.into_iter().collect(),
        )
    };
    rosters.map(entry).collect()
}
