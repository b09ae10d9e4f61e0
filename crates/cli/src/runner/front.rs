//! The process that the user starts: it plans the run, starts it, and sums it up.

use std::ffi::OsString;
use std::fs::File;
use std::process::{Command, ExitCode};
use std::{env, path};

use anyhow::{Context, Result, bail};
use hostalloc::__private::settings;
use hostalloc_protocol::record::Event;
use hostalloc_protocol::record::Outcome;
use tempfile::TempDir;

use super::options::{CargoArgs, Options, RunArgs, UNLIMITED};
use super::plan::{BUDGET_VARIABLE, Mode, Plan, RUN_VARIABLE};
use super::store::{self, Run, Store};
use super::summary::Summary;
use super::{TESTS_FAILED, watch};
use crate::cargo::{self, Tool, WATCH_ARGUMENT, Workspace};
use crate::config::Config;
use crate::report::{Gate, Ranking};
use crate::warn;

pub fn test(args: CargoArgs) -> Result<ExitCode> {
    through_cargo(Mode::Test, Tool::Test, &args.options, &args.arguments)
}

pub fn nextest(args: CargoArgs) -> Result<ExitCode> {
    match args.arguments.split_first() {
        Some((verb, rest)) if verb == "run" || verb == "r" => {
            through_cargo(Mode::Nextest, Tool::Nextest, &args.options, rest)
        }
        _ => bail!("of nextest's commands only `run` is watched: cargo hostalloc nextest run"),
    }
}

pub fn run(args: RunArgs) -> Result<ExitCode> {
    let workspace = Workspace::around_here();
    let mut front = Front::new(Mode::Run, &args.options, workspace.as_ref())?;
    if let Some(obstacle) = watch::obstacle() {
        let mut command = Command::new(&args.command[0]);
        return unwatched(command.args(&args.command[1..]), obstacle);
    }
    front.plan.needs = args.needs;
    front.plan.name = args.name;
    let mut watcher = Command::new(env::current_exe()?);
    watcher.args([WATCH_ARGUMENT, ""]).args(&args.command);
    front.conduct(watcher, |_| false)
}

fn through_cargo(
    mode: Mode,
    tool: Tool,
    options: &Options,
    words: &[OsString],
) -> Result<ExitCode> {
    let workspace = Workspace::of(words);
    let mut front = Front::new(mode, options, workspace.as_ref())?;
    if let Some(obstacle) = watch::obstacle() {
        return unwatched(
            &mut cargo::unwatched(tool, words, workspace.as_ref()),
            obstacle,
        );
    }
    let invocation = cargo::watched(tool, words, workspace.as_ref())?;
    for warning in &invocation.warnings {
        warn(format_args!("warning: {warning}"));
    }
    front.plan.profile = Some(invocation.profile);
    front.plan.runners = invocation.runners;
    front.conduct(invocation.command, |passed| {
        invocation.selects_everything && (passed || invocation.goes_on_after_failure)
    })
}

fn unwatched(command: &mut Command, obstacle: &str) -> Result<ExitCode> {
    warn(format_args!(
        "warning: {obstacle}, so the tests run unwatched: no limit, budget or baseline applies"
    ));
    let status = command.status();
    let status = status.with_context(|| format!("cannot start {:?}", command.get_program()))?;
    watch::end_like(status)
}

struct Front {
    plan: Plan,
    store: Store,
    gate: Option<Gate>,
    budget: Option<usize>,
}

impl Front {
    /// Reads all that the user gave, so that bad input is refused before the build.
    fn new(mode: Mode, options: &Options, workspace: Option<&Workspace>) -> Result<Self> {
        let settings = settings::get();
        let config = Config::load(workspace)?;
        let store = Store::of(workspace);
        let gate = options.gate.load(None)?;
        let mut plan = Plan {
            mode,
            limit: options.limit,
            per_binary: options.per_binary,
            no_rerun: options.no_rerun,
            report: settings.report.path().map(path::absolute).transpose()?,
            ..Plan::default()
        };
        if let Some(gate) = &gate {
            for (id, bytes) in gate.peaks() {
                (plan.peaks).set([&id.package, &id.binary, &id.test], bytes);
            }
        }
        plan.peaks.extend(store.peaks());
        let by_file = config.budget.filter(|_| settings.shared_limit.is_none());
        plan.budget_source = (options.budget.map(|_| "--budget".into()))
            .or(by_file.map(|_| config.path.display().to_string()));
        Ok(Self {
            plan: Plan { config, ..plan },
            store,
            gate,
            budget: options.budget.or(by_file),
        })
    }

    /// `is_full_run` is told whether the tests passed.
    fn conduct(
        mut self,
        mut command: Command,
        is_full_run: impl Fn(bool) -> bool,
    ) -> Result<ExitCode> {
        let (run, alive, stand_in) = self.begin()?;
        command.env(RUN_VARIABLE, &run.0);
        match self.budget {
            Some(UNLIMITED) => command.env(BUDGET_VARIABLE, "none"),
            Some(bytes) => command.env(BUDGET_VARIABLE, format!("{bytes}B")),
            None => &mut command,
        };
        let ended = watch::attend(&mut command, self.plan.mode);
        let status = ended.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        if status.code().is_none() {
            // Watchers that have outlived Cargo take this as the sign to stop their tests.
            alive.unlock()?;
            run.wait_for_watchers();
        }

        let summary = Summary::read(&run);
        if self.plan.mode != Mode::Run {
            summary.print(run.is_noted(store::FAILED_APART));
        }
        if summary.has_tests() {
            self.learn(&run);
            if status.code().is_some() && is_full_run(status.success()) {
                self.warn_of_idle_entries(&run);
            }
        }
        let kept_to_baseline = match status.code() {
            Some(_) => self.judge_growth(&run, &summary),
            None => Ok(true),
        };
        drop(stand_in);
        if !status.success() {
            kept_to_baseline.unwrap_or_else(|error| {
                warn(format_args!("{error:#}"));
                false
            });
            watch::end_like(status)
        } else if summary.failed_a_doc_test {
            Ok(TESTS_FAILED.into())
        } else {
            Ok(u8::from(!kept_to_baseline?).into())
        }
    }

    fn begin(&mut self) -> Result<(Run, File, Option<TempDir>)> {
        let error = match self.store.begin(&self.plan) {
            Ok((run, alive)) => return Ok((run, alive, None)),
            Err(error) => error,
        };
        warn(format_args!(
            "warning: cannot keep records and peaks in {:?}: {error}",
            self.store.0
        ));
        let stand_in = TempDir::new().context("cannot make a temporary folder")?;
        self.store = Store(stand_in.path().into());
        let (run, alive) = self.store.begin(&self.plan)?;
        Ok((run, alive, Some(stand_in)))
    }

    fn learn(&self, run: &Run) {
        let learned = self.store.update_peaks(|peaks| {
            run.for_each_record(|record| {
                if record.event == Event::End
                    && record.outcome != Some(Outcome::Skipped)
                    && let Some(bytes) = record.held_bytes
                {
                    peaks.set([&record.package, &record.binary, &record.test], bytes);
                }
            })
        });
        if let Err(error) = learned {
            warn(format_args!(
                "warning: cannot keep the peaks in {:?}: {error}",
                self.store.0
            ));
        }
    }

    fn warn_of_idle_entries(&self, run: &Run) {
        let config = &self.plan.config;
        for entry in &config.entries {
            if !run.is_noted(&store::matched(entry.line)) {
                let pattern = entry
                    .test
                    .clone()
                    .or(entry.binary.clone())
                    .map(String::from);
                let problem = match run.is_noted(&store::shadowed(entry.line)) {
                    true => "has no effect: the first entry that matches a test wins",
                    false => "matches no test",
                };
                warn(format_args!(
                    "warning: {}:{}: {:?} {problem}",
                    config.path.display(),
                    entry.line,
                    pattern.unwrap_or_default()
                ));
            }
        }
    }

    fn judge_growth(self, run: &Run, summary: &Summary) -> Result<bool> {
        let Some(gate) = &self.gate else {
            return Ok(true);
        };
        if !summary.has_tests() {
            bail!("no test ran, so there is nothing to hold against the baseline");
        }
        let ranking = Ranking::read(&[run.records()])?;
        gate.judge_run(&ranking, &self.plan.config.into_tolerances())
    }
}
