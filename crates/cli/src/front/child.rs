//! The front's one child, which is Cargo, ctest or a watcher, and the front's own parent.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus};
use std::time::{Duration, Instant};

pub use crate::system::end_like;

use hostalloc::__private::settings;

use super::build::{self, Build, Shortfall};
use crate::meter::tree::Tree;
use crate::meter::{pace, procfs};
use crate::plan::{Runner, TESTS_FAILED};
use crate::policy::SMALL_BYTES;
use crate::supervise::Pressure;
use crate::system::{self, Pid, Role, Signal, Signals};
use crate::terminal::warn;

/// Why nothing can be watched here, if so.
pub fn obstacle() -> Option<&'static str> {
    let is_own = |link: PathBuf| link == Path::new(&process::id().to_string());
    let can_see = Path::new("/proc/self").read_link().is_ok_and(is_own)
        && procfs::memory(process::id()).is_some();
    (!can_see).then_some("/proc does not show what processes hold")
}

/// The tests that ctest starts are one run, and so are the named ones that any one program starts.
pub fn group(is_named: bool) -> Option<String> {
    let parent = std::os::unix::process::parent_id();
    let stat = procfs::stat(parent)?;
    (is_named || stat.name == "ctest")
        .then(|| format!("under-{parent}-{}", stat.started.as_millis()))
}

/// The name of a process that started then, and what it holds with its descendants. None if it has
/// ended, or descends from one of `others`.
pub fn still_running(pid: Pid, started: Duration, others: &[Pid]) -> Option<(String, usize)> {
    let stat =
        procfs::stat(pid).filter(|it| it.started == started && !others.contains(&it.parent))?;
    let held = Tree::new(pid).confirm();
    (held > 0).then_some((stat.name, held))
}

/// Kills what is left of the batches with these tokens. A test dies with its watcher, but the
/// processes that it started do not.
pub fn kill_batches(tokens: &[u64]) {
    if tokens.is_empty() {
        return;
    }
    let is_theirs = |&pid: &Pid| {
        procfs::tokens(pid).is_some_and(|its| its.iter().any(|it| tokens.contains(it)))
    };
    for pid in procfs::processes().filter(is_theirs) {
        let mut tree = Tree::new(pid);
        // Once frozen, none can fork between the search for its children and the kill.
        tree.freeze();
        tree.kill();
    }
}

/// Runs the child to its end, and passes signals on to it.
///
/// `budget` is the one that the child is given in place of this process's. `has_tested` says whether any test has run.
pub fn attend(
    command: &mut Command,
    runner: Runner,
    budget: Option<(usize, String)>,
    has_tested: impl Fn() -> bool,
) -> io::Result<ExitStatus> {
    let mut signals = Signals::catch()?;
    if runner == Runner::Run {
        let watcher = system::spawn(command, Role::Watcher)?;
        return Ok(await_end(&mut signals, watcher));
    }
    let mut pressure = Pressure::new().with_budget(budget);
    pressure.look(0);
    let (mut narrowed, mut most_jobs, mut may_wait) = (None, usize::MAX, true);
    loop {
        let cargo = system::spawn(narrowed.as_mut().unwrap_or(command), Role::Cargo)?;
        let (status, shortfall) = attend_cargo(cargo, &mut signals, &mut pressure, &has_tested);
        let Some(Shortfall {
            why,
            jobs,
            is_collision,
        }) = shortfall
        else {
            return Ok(status);
        };
        if has_tested() || (most_jobs == 1 && !(is_collision && may_wait)) {
            warn(format_args!("FAILED: {why}"));
            return Ok(status);
        }
        if most_jobs == 1 {
            warn(format_args!("{why}. It waits for other runs to end."));
            may_wait = false;
            if let Some(signal) = await_peers(&mut signals, &mut pressure) {
                return Ok(system::killed_by(signal));
            }
        } else {
            most_jobs = (jobs.min(most_jobs) / 2).max(1);
            warn(format_args!(
                "{why}. It goes on with {most_jobs} at a time."
            ));
        }
        narrowed = Some(build::with_jobs(command, runner, most_jobs));
    }
}

pub fn attend_ctest(command: &mut Command) -> io::Result<ExitStatus> {
    let mut signals = Signals::catch()?;
    let ctest = system::spawn(command, Role::Cargo)?;
    Ok(await_end(&mut signals, ctest))
}

fn await_end(signals: &mut Signals, child: Pid) -> ExitStatus {
    loop {
        if let (Some(status), _) = listen(signals, child, Duration::MAX) {
            return status;
        }
    }
}

fn attend_cargo(
    cargo: Pid,
    signals: &mut Signals,
    pressure: &mut Pressure,
    has_tested: impl Fn() -> bool,
) -> (ExitStatus, Option<Shortfall>) {
    let (mut build, mut is_ending) = (Build::new(cargo, pressure), false);
    loop {
        let pause = build.next_look.saturating_duration_since(Instant::now());
        let (status, asks_to_end) = listen(signals, cargo, pause);
        is_ending |= asks_to_end;
        if let Some(status) = status {
            return (status, build.finish(!status.success() && !is_ending));
        } else if asks_to_end {
            build.let_go();
        } else if let Some(shortfall) = build.look(|| is_ending || has_tested()) {
            return (
                ExitStatus::from_raw(i32::from(TESTS_FAILED) << 8),
                Some(shortfall),
            );
        }
    }
}

/// Gives the child's status if it has ended, and whether a signal asked for that.
fn listen(signals: &mut Signals, child: Pid, longest: Duration) -> (Option<ExitStatus>, bool) {
    signals.wait(&[], longest);
    let mut asks_to_end = false;
    while let Some(signal) = signals.take() {
        asks_to_end |= signal.asks_to_end();
        if !signal.is_from_terminal {
            system::send(child, signal.number);
        }
    }
    let exit = std::iter::from_fn(system::reap).find(|exit| exit.pid == child);
    (exit.map(|exit| exit.status), asks_to_end)
}

/// Waits for as long as a test would. Returns the signal that cut it short, if one did.
fn await_peers(signals: &mut Signals, pressure: &mut Pressure) -> Option<i32> {
    let since = Instant::now();
    while pressure.held_by_peers() >= SMALL_BYTES && since.elapsed() < settings::get().wait {
        signals.wait(&[], pace::LONGEST);
        if let Some(signal) = signals.take().filter(Signal::asks_to_end) {
            return Some(signal.number);
        }
        pressure.look(0);
    }
    None
}
