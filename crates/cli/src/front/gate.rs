//! Holds a run against its baseline, and saves a new one.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use hostalloc_protocol::{TestId, without_hash};

use crate::cargo::Workspace;
use crate::config::Config;
use crate::plan::{Plan, ROSTER_PREFIX, Roster, Runner};
use crate::report::{Gate, GateArgs, Ranking, Tolerances};
use crate::store::learned;
use crate::store::run::Run;

/// With these arguments, a harness still runs all of its tests.
const NEUTRAL_WORDS: [&str; 4] = ["-m", "pytest", "-q", "-v"];
const NEUTRAL_PREFIXES: [&str; 9] = [
    "--gtest_output=",
    "--gtest_color=",
    "--gtest_brief",
    "--gtest_shuffle",
    "--gtest_random_seed=",
    "--junitxml=",
    "--output-on-failure",
    "-j",
    "-n",
];
/// These choose among a harness's tests.
const SELECTING_VARIABLES: [&str; 6] = [
    "GTEST_FILTER",
    "GTEST_FLAGFILE",
    "GTEST_TOTAL_SHARDS",
    "PYTEST_ADDOPTS",
    "TESTBRIDGE_TEST_ONLY",
    "TEST_TOTAL_SHARDS",
];

/// What `--baseline` and `--save-baseline` ask of a run.
pub struct Baselines {
    args: GateArgs,
    gate: Option<(Gate, Tolerances)>,
    /// Under `hostalloc run`, the command as one test, if nothing narrows what it runs.
    unfiltered_command: Option<TestId>,
}

impl Baselines {
    /// Also has `plan` measure as the baseline was measured.
    pub fn load(args: &GateArgs, workspace: Option<&Workspace>, plan: &mut Plan) -> Result<Self> {
        let gate = match args.load(plan.config.baseline.as_deref())? {
            Some(gate) => Some((gate, Config::load(workspace)?.into_tolerances())),
            None => None,
        };
        (plan.has_baseline, plan.saves_baseline) = (gate.is_some(), args.saves());
        if let Some((gate, _)) = gate.as_ref().filter(|_| plan.runner != Runner::Nextest) {
            let (isolated, whole) = gate.isolated_and_whole_binaries();
            plan.isolated_by_baseline = isolated;
            // Whether a command was whole depends on its arguments too.
            if plan.runner == Runner::Test {
                plan.whole_by_baseline = whole;
            }
        }
        let args = args.clone();
        Ok(Self {
            args,
            gate,
            unfiltered_command: None,
        })
    }

    /// For `hostalloc run`. A command that was one test in the baseline is one again.
    pub fn note_command(&mut self, command: &[OsString], plan: &mut Plan) {
        let program = Path::new(&command[0])
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let mut line = Vec::from_iter(command.iter().map(|word| word.to_string_lossy()));
        line[0] = without_hash(&program).into();
        let id = TestId {
            package: String::new(),
            binary: line[0].to_string(),
            test: plan.name.clone().unwrap_or(line.join(" ")),
        };
        let was_whole = |(gate, _): &(Gate, _)| gate.has_whole_command(&id, plan.name.is_some());
        plan.per_binary |= !plan.isolate && self.gate.as_ref().is_some_and(was_whole);

        let is_neutral = |word: &str| {
            NEUTRAL_WORDS.contains(&word)
                || NEUTRAL_PREFIXES.iter().any(|start| word.starts_with(start))
        };
        let is_unfiltered = plan.name.is_none()
            && line[1..].iter().all(|word| is_neutral(word))
            && SELECTING_VARIABLES
                .iter()
                .all(|name| env::var_os(name).is_none());
        self.unfiltered_command = is_unfiltered.then_some(id);
    }

    pub fn tell_watchers(&self, run: &Run) -> Result<()> {
        let Some((gate, tolerances)) = &self.gate else {
            return Ok(());
        };
        // Without it, a fresh machine only has no schedule.
        let _ = learned::write_peaks(&run.baseline_peaks(), gate.peaks());
        (gate.hand_over(&run.0, tolerances)).context("cannot pass the baseline on")
    }

    /// Says whether no test has grown. A run that `is_full` left no test out, unless a command
    /// had a filter.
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
        let ids = || ranking.tests.iter().map(|(key, _)| key.id());
        // Other commands may save into the same file, so only this one's programs lose entries.
        let programs: HashSet<String> = match &self.unfiltered_command {
            Some(command) if !ids().any(|id| id == *command) => ids().map(|id| id.binary).collect(),
            _ => HashSet::new(),
        };
        self.args.save(&ranking, |id, kind| {
            is_full
                && match rosters.get(&binary_key(id, kind)) {
                    Some(tests) => !tests.contains(&id.test),
                    // Only `cargo test` starts every binary, even one whose tests are all left out.
                    None if runner == Runner::Test => true,
                    None => programs.contains(&id.binary) && !id.test.contains("DISABLED_"),
                }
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
