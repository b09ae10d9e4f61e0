//! The process that the user starts: it plans the run, starts it, and sums it up.

#[cfg(target_os = "linux")]
mod build;
mod caller;
#[cfg_attr(not(target_os = "linux"), path = "child_unwatched.rs")]
mod child;
mod gate;
mod leavings;
mod summary;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, fs, path};

use anyhow::{Context, Result, bail};
use hostalloc::__private::budget::SOURCE_VARIABLE;
use hostalloc::__private::settings;
use tempfile::TempDir;

use crate::cargo::{self, Tool, WATCH_ARGUMENT, Workspace};
use crate::config::Config;
use crate::ctest::Ctest;
use crate::options::{CargoArgs, Options, RunArgs, UNLIMITED};
use crate::plan::{Plan, RUN_VARIABLE, Runner, TESTS_FAILED};
use crate::report::Tolerances;
use crate::store::run::{Note, Run};
use crate::store::{self, Lease, Store};
use crate::terminal::warn;
use gate::Baselines;
use summary::Summary;

const BUDGET_VARIABLE: &str = "HOSTALLOC_SHARED_LIMIT";

pub fn test(args: CargoArgs) -> Result<ExitCode> {
    through_cargo(Runner::Test, Tool::Test, &args.options, &args.arguments)
}

pub fn nextest(args: CargoArgs) -> Result<ExitCode> {
    match args.arguments.split_first() {
        Some((verb, rest)) if verb == "run" || verb == "r" => {
            through_cargo(Runner::Nextest, Tool::Nextest, &args.options, rest)
        }
        _ => bail!("of nextest's commands only `run` is watched: cargo hostalloc nextest run"),
    }
}

pub fn run(args: RunArgs) -> Result<ExitCode> {
    if let Some(option) = args.misplaced_option() {
        warn(format_args!(
            "warning: {option} stands after the command, so it goes to the command; if it is for \
             hostalloc, write it before"
        ));
    }
    let mut front = Front::new(
        Runner::Run,
        &args.options,
        Workspace::around_here().as_ref(),
    )?;
    if let Some(obstacle) = child::obstacle() {
        return unwatched(
            Command::new(&args.command[0]).args(&args.command[1..]),
            obstacle,
        );
    }
    let name = args.name.or_else(|| caller::test_name(&args.command));
    front.group = child::group(name.is_some());
    front.member = format!("{:?}", name.as_ref().ok_or(&args.command));
    (front.plan.needs, front.plan.name) = (args.needs, name);
    front.baselines.note_command(&args.command, &mut front.plan);
    if !front.plan.per_binary {
        front.ctest = Ctest::recognise(&args.command).unwrap_or_else(|why| {
            warn(format_args!("ctest is watched as one test, as {why}"));
            None
        });
    }
    let mut watcher = Command::new(env::current_exe()?);
    watcher.args([WATCH_ARGUMENT, ""]).args(&args.command);
    // The file may serve many commands. One that it does not serve at all hints at a mistake.
    front.conduct(watcher, |_, notes| {
        !notes
            .iter()
            .any(|note| matches!(note, Note::Matched { .. }))
    })
}

/// The records of the last run that was started from here.
pub fn last_run() -> Result<PathBuf> {
    let store = store_of(Workspace::around_here().as_ref());
    store
        .last_records()
        .context("no run has left records here; name a folder of records")
}

/// The tolerances in `.config/hostalloc.toml`.
pub fn tolerances() -> Result<Tolerances> {
    Ok(Config::load(Workspace::around_here().as_ref())?.into_tolerances())
}

fn store_of(workspace: Option<&Workspace>) -> Store {
    Store::of(workspace.map(|workspace| &*workspace.target_directory))
}

fn through_cargo(
    runner: Runner,
    tool: Tool,
    options: &Options,
    words: &[OsString],
) -> Result<ExitCode> {
    if let Some(obstacle) = child::obstacle() {
        let workspace = Workspace::of(words);
        // Bad input is refused on every system.
        Front::new(runner, options, workspace.as_ref())?;
        let mut command = cargo::unwatched(tool, words, workspace.as_ref());
        return unwatched(&mut command, obstacle);
    }
    let survey = cargo::survey(words)?;
    let mut front = Front::new(runner, options, survey.workspace.as_ref())?;
    survey.workspace.iter().for_each(warn_of_old_library);
    let invocation = cargo::watched(tool, survey)?;
    for warning in &invocation.warnings {
        warn(format_args!("warning: {warning}"));
    }
    front.plan.profile = Some(invocation.profile);
    front.plan.runners = invocation.runners;
    front.conduct(invocation.command, |passed, _| {
        invocation.selects_everything && (passed || invocation.goes_on_after_failure)
    })
}

/// Later versions say so themselves, if they cannot talk to this command.
fn warn_of_old_library(workspace: &Workspace) {
    let lock = fs::read_to_string(workspace.workspace_root.join("Cargo.lock")).unwrap_or_default();
    if lock.contains("name = \"hostalloc\"\nversion = \"0.1.0\"") {
        warn(
            "warning: the tests use hostalloc 0.1.0, which cannot tell this command of skips and \
             counted bytes; run `cargo update hostalloc`",
        );
    }
}

fn unwatched(command: &mut Command, obstacle: &str) -> Result<ExitCode> {
    warn(format_args!(
        "warning: {obstacle}, so the tests run unwatched: no limit, budget or baseline applies"
    ));
    let status = command.status();
    child::end_like(status.with_context(|| format!("cannot start {:?}", command.get_program()))?)
}

struct Front {
    plan: Plan,
    baselines: Baselines,
    /// With the option or file that gave it.
    budget: Option<(usize, String)>,
    /// The runs that a report shows with this one, and which of them this one replaces.
    group: Option<String>,
    member: String,
    /// If the command is ctest, which then starts the watchers.
    ctest: Option<Ctest>,
}

impl Front {
    /// Reads all that the user gave, so that bad input is refused before the build.
    fn new(runner: Runner, options: &Options, workspace: Option<&Workspace>) -> Result<Self> {
        let settings = settings::get();
        let config = Config::load(workspace)?;
        let by_file = config.budget.filter(|_| settings.shared_limit.is_none());
        let budget = (options.budget.map(|bytes| (bytes, "--budget".into())))
            .or(by_file.map(|bytes| (bytes, config.path.display().to_string())));
        let mut plan = Plan {
            runner,
            limit: options.limit,
            isolate: options.isolate || (config.isolate && !options.per_binary),
            per_binary: options.per_binary || (config.per_binary && !options.isolate),
            no_rerun: options.no_rerun,
            report: settings.report.path().map(path::absolute).transpose()?,
            store: store_of(workspace).0,
            config,
            ..Plan::default()
        };
        Ok(Self {
            baselines: Baselines::load(&options.gate, workspace, &mut plan)?,
            budget,
            group: None,
            member: String::new(),
            ctest: None,
            plan,
        })
    }

    /// `has_seen_all` says whether an entry that matched no test serves none, given whether the
    /// tests passed.
    fn conduct(
        mut self,
        mut command: Command,
        has_seen_all: impl Fn(bool, &[Note]) -> bool,
    ) -> Result<ExitCode> {
        let (run, lease, stand_in) = self.begin()?;
        self.baselines.tell_watchers(&run)?;
        let mut session = None;
        if let Some(ctest) = &self.ctest {
            (command, session) = ctest.begin(&self.plan, &run).map(|it| (it.0, Some(it.1)))?;
        }
        command.env(RUN_VARIABLE, &run.0);
        if let Some((bytes, source)) = &self.budget {
            let size = if *bytes == UNLIMITED {
                "none".into()
            } else {
                format!("{bytes}B")
            };
            command
                .env(BUDGET_VARIABLE, size)
                .env(SOURCE_VARIABLE, source);
        }
        let has_tested = || run.records().exists();
        let ended = match session {
            Some(_) => child::attend_ctest(&mut command),
            None => child::attend(
                &mut command,
                self.plan.runner,
                self.budget.take(),
                has_tested,
            ),
        };
        let status = ended.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        if status.code().is_none() {
            // Watchers that have outlived Cargo take this as the sign to stop their tests.
            lease.front.unlock()?;
            run.wait_for_watchers();
        }
        child::kill_batches(&run.running());
        if let Some(Err(error)) = session.map(|it| it.end(&self.plan, &run)) {
            warn(format_args!("warning: {error:#}"));
        }

        let notes = run.notes();
        let summary = Summary::read(&run, &notes);
        if self.plan.runner != Runner::Run || self.ctest.is_some() || summary.tests() > 1 {
            summary.print();
        }
        leavings::print(&notes);
        if summary.tests() > 0 && status.code().is_some() && has_seen_all(status.success(), &notes)
        {
            warn_of_idle_entries(&self.plan.config, &notes);
        }
        let is_full = match self.plan.runner {
            Runner::Run => status.success(),
            _ => has_seen_all(status.success(), &notes),
        };
        let kept_to_baseline = match status.code() {
            Some(_) => (self.baselines).conclude(&run, self.plan.runner, summary.tests(), is_full),
            None => Ok(true),
        };
        // If this fails, the records are found where they are.
        let _ = store::keep_records(run, &self.member);
        drop(stand_in);
        if !status.success() {
            kept_to_baseline.unwrap_or_else(|error| {
                warn(format_args!("{error:#}"));
                false
            });
            child::end_like(status)
        } else if summary.failed_a_doc_test() {
            warn("the run fails: a doc test was stopped, although rustdoc took that for a panic");
            Ok(TESTS_FAILED.into())
        } else if self.ctest.is_some() && summary.has_stopped() {
            warn("the run fails: a test was stopped, although ctest took that for a pass");
            Ok(ExitCode::FAILURE)
        } else {
            Ok(u8::from(!kept_to_baseline?).into())
        }
    }

    fn begin(&mut self) -> Result<(Run, Lease, Option<TempDir>)> {
        let error = match Store(self.plan.store.clone()).begin(&self.plan, self.group.as_deref()) {
            Ok((run, lease)) => return Ok((run, lease, None)),
            Err(error) => error,
        };
        warn(format_args!(
            "warning: cannot keep records and peaks in {:?}: {error}",
            self.plan.store
        ));
        let stand_in = TempDir::new().context("cannot make a temporary folder")?;
        self.plan.store = stand_in.path().into();
        let (run, lease) = Store(self.plan.store.clone()).begin(&self.plan, None)?;
        Ok((run, lease, Some(stand_in)))
    }
}

fn warn_of_idle_entries(config: &Config, notes: &[Note]) {
    for entry in &config.entries {
        let is_noted = |is_first| {
            notes.contains(&Note::Matched {
                line: entry.line,
                is_first,
            })
        };
        let problem = match (is_noted(true), is_noted(false)) {
            (true, _) => continue,
            (false, true) => "has no effect: the first entry that matches a test wins",
            (false, false) => "matches no test",
        };
        let pattern = entry
            .test
            .clone()
            .or(entry.binary.clone())
            .map(String::from);
        let (file, pattern) = (config.path.display(), pattern.unwrap_or_default());
        warn(format_args!(
            "warning: {file}:{}: {pattern:?} {problem}",
            entry.line
        ));
    }
}
