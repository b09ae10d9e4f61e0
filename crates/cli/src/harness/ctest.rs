//! ctest, which starts a process for each test. The front has put a watcher before each command.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use clap::{Args, Command, FromArgMatches};

use super::command::{OneTest, SKIPPED};
use crate::ctest::{PATH_VARIABLE, SKIP_LINE, unescaped};
use crate::options::RunArgs;
use crate::plan::Plan;
use crate::store::run::Note;
use crate::system;
use crate::watcher::Watcher;

/// Where ctest looks for a program, beside its own folder.
const CONFIGURATIONS: [&str; 4] = ["Release", "Debug", "MinSizeRel", "RelWithDebInfo"];

/// `words` are the test's name and its command. `by_harness` runs a program of a known harness.
pub fn run(
    words: impl Iterator<Item = OsString>,
    by_harness: fn(&Watcher) -> Option<Result<ExitCode>>,
) -> Result<ExitCode> {
    let mut words = words.map(unescaped);
    let test: String = words.next().unwrap_or_default().to_string_lossy().into();
    let mut line = Vec::from_iter(words);
    let own = own_run(&line);
    match &own {
        Some(own) => line.clone_from(&own.command),
        None => line
            .iter_mut()
            .take(1)
            .for_each(|it| *it = locate(Path::new(it)).into()),
    }
    let mut watcher = Watcher::new("", line)?;
    watcher.plan.name = Some(test.clone());
    own.into_iter()
        .for_each(|own| adopt(&mut watcher.plan, own));
    watcher.run.note(&Note::Launched { test });

    let status = match by_harness(&watcher) {
        Some(Ok(_)) if watcher.has_failed_a_test.load(Relaxed) => fail_for_certain(),
        Some(status) => status?,
        None => run_whole(&watcher)?,
    };
    if status == SKIPPED.into() {
        eprintln!("{SKIP_LINE}");
    }
    Ok(status)
}

fn run_whole(watcher: &Watcher) -> Result<ExitCode> {
    let name = watcher.plan.name.as_deref().unwrap_or_default();
    let test = OneTest {
        handles_signals: true,
        skipped_status: SKIPPED,
        ..OneTest::new(watcher, watcher.binary().with_test(name))
    };
    // A test's own status is passed on before this returns.
    match test.run()? {
        status if status == ExitCode::SUCCESS || status == SKIPPED.into() => Ok(status),
        _ => fail_for_certain(),
    }
}

/// Any status could mean a pass to ctest, as under `WILL_FAIL`, but a signal never does.
fn fail_for_certain() -> ! {
    system::end_like(system::killed_by(libc::SIGKILL))
}

/// The options of a test that is itself a `hostalloc run`, if this watcher can do its job.
fn own_run(line: &[OsString]) -> Option<RunArgs> {
    let (program, rest) = line.split_first()?;
    if Path::new(program).file_name()? != "hostalloc" || rest.first()? != "run" {
        return None;
    }
    let matches = RunArgs::augment_args(Command::new("")).try_get_matches_from(rest);
    let matches = matches.ok()?;
    let is_for_the_front = |id: &str| matches.try_contains_id(id).unwrap_or(false);
    let needs_front = ["budget", "baseline", "save_baseline"]
        .into_iter()
        .any(is_for_the_front);
    RunArgs::from_arg_matches(&matches)
        .ok()
        .filter(|_| !needs_front)
}

/// The test's own options are the more specific.
fn adopt(plan: &mut Plan, own: RunArgs) {
    let options = own.options;
    plan.name = own.name.or(plan.name.take());
    (plan.limit, plan.needs) = (options.limit.or(plan.limit), own.needs.or(plan.needs));
    plan.no_rerun |= options.no_rerun;
    if options.isolate || options.per_binary {
        (plan.isolate, plan.per_binary) = (options.isolate, options.per_binary);
    }
}

/// As ctest would have: from the test's working folder, and then in ctest's own `PATH`.
fn locate(program: &Path) -> PathBuf {
    let here = env::current_dir().unwrap_or_default();
    let (path, name) = (here.join(program), program.file_name().unwrap_or_default());
    let chosen = env::var_os("CMAKE_CONFIG_TYPE").map(|it| vec![it]);
    let configurations = chosen.unwrap_or(CONFIGURATIONS.map(Into::into).into());
    let configured = configurations
        .into_iter()
        .map(|it| path.with_file_name(it).join(name));
    let folders = env::var_os(PATH_VARIABLE).filter(|_| program.components().count() == 1);
    let installed = folders
        .iter()
        .flat_map(env::split_paths)
        .map(|it| it.join(name));
    let mut candidates = [path.clone()]
        .into_iter()
        .chain(configured)
        .chain(installed);
    candidates.find(|it| it.is_file()).unwrap_or(program.into())
}
