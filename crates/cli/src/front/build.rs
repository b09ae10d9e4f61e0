//! Holds Cargo's compilers and linkers to the budget and to what is free.
//!
//! A *job* is one process that Cargo or rustdoc starts, with its descendants. When memory runs
//! short, the build starts again with fewer jobs. Doc tests are built after the other tests have
//! run, when it is too late for that, so their jobs are paused instead, and take turns.

use std::collections::BTreeSet;
use std::process::{self, Command};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use hostalloc::__private::budget::labels::Printable;
use hostalloc_protocol::{Breach, Bytes, Cause};

use crate::meter::tree::{Holder, Tree};
use crate::meter::{pace, procfs};
use crate::plan::Runner;
use crate::policy::blame::Suspect;
use crate::policy::{SMALL_BYTES, margins};
use crate::supervise::{Growth, Load, Pressure};
use crate::system::{self, Pid};
use crate::terminal::warn;

/// With no job running, the next is looked for at least this far apart.
const IDLE_PAUSE: Duration = Duration::from_millis(20);
/// A job that does nothing for so long may be waiting for one that is paused.
const STALL: Duration = Duration::from_secs(10);
const TIME_TO_DIE: Duration = Duration::from_secs(5);

/// Why Cargo was killed.
pub struct Shortfall {
    /// A whole clause about the build.
    pub why: String,
    /// How many were running.
    pub jobs: usize,
    /// Whether other runs' tests or builds had a part in it.
    pub is_collision: bool,
}

struct Job {
    top: Pid,
    held: usize,
    is_for_doc_test: bool,
}

/// One run of Cargo.
pub struct Build<'a> {
    pub next_look: Instant,
    tree: Tree,
    pressure: &'a mut Pressure,
    held: usize,
    growth: Growth,
    paused: BTreeSet<Pid>,
    /// The processor time of the jobs, and when that last changed.
    worked: (Duration, Instant),
    may_pause: bool,
    /// The largest process since jobs were first paused.
    largest: Option<Holder>,
}

impl<'a> Build<'a> {
    pub fn new(cargo: Pid, pressure: &'a mut Pressure) -> Self {
        Self {
            next_look: Instant::now(),
            tree: Tree::new(cargo).without(is_watcher),
            pressure,
            held: 0,
            growth: Growth::default(),
            paused: BTreeSet::new(),
            worked: (Duration::ZERO, Instant::now()),
            may_pause: true,
            largest: None,
        }
    }

    /// If it returns a shortfall, Cargo has been killed. `has_tested` says that it must not be.
    pub fn look(&mut self, has_tested: impl Fn() -> bool) -> Option<Shortfall> {
        self.tree.measure(self.pressure.room(self.held));
        let mut jobs = self.jobs();
        if self.pressure.is_over_budget(self.held) {
            self.tree.confirm();
            jobs = self.jobs();
        }
        self.growth.note(self.held);
        let is_for_doc_tests = jobs.iter().any(|job| job.is_for_doc_test);
        let suspect = Suspect {
            // A test that is stopped can run again, which the build of a doc test cannot.
            is_past_its_needs: !is_for_doc_tests,
            is_growing: self.growth.is_recent(),
            beyond_share: self.held,
            held: self.held,
            unseen: 0,
            token: process::id().into(),
        };
        let blame = self.pressure.judge(&Load {
            suspects: Vec::from_iter((self.held > 0).then_some(suspect)),
            releasing: 0,
        });
        let room = self.pressure.room(self.held);
        let pause = pace::time_to_take(room).min(pace::LONGEST);
        self.next_look = Instant::now()
            + if jobs.is_empty() {
                pause.max(IDLE_PAUSE)
            } else {
                pause
            };

        let largest = jobs.iter().max_by_key(|job| job.held);
        match blame.zip(largest) {
            Some((blame, _)) if !is_for_doc_tests && !has_tested() => {
                let why = self.describe(blame.breach, blame.is_collision, &jobs);
                self.kill_all();
                return Some(Shortfall {
                    why,
                    jobs: jobs.len(),
                    is_collision: blame.is_collision,
                });
            }
            Some((blame, _)) if blame.is_collision && self.may_pause => self.pause(&jobs, None),
            Some((blame, largest)) => {
                let why = self.describe(blame.breach, blame.is_collision, &jobs);
                warn(format_args!("FAILED: {why}"));
                self.tree.kill_under(largest.top);
            }
            None if is_for_doc_tests
                && self.held > margins::for_doc_tests(self.held.saturating_add(room)) =>
            {
                self.pause(&jobs, largest.map(|job| job.top));
            }
            None => self.resume(),
        }
        None
    }

    /// The user has asked it to end, which a paused process would not hear.
    pub fn let_go(&mut self) {
        self.may_pause = false;
        self.resume();
    }

    /// Cargo has ended. If it failed because the kernel killed a job, says so.
    pub fn finish(mut self, has_failed: bool) -> Option<Shortfall> {
        self.resume();
        self.pressure.note_departure(&Load::default());
        if let Some(holder) = &self.largest {
            let largest = about(holder);
            warn(format_args!(
                "to fit in memory, doc tests were built in turn; {largest}"
            ));
        }
        self.tree.measure(usize::MAX);
        let victim = self
            .tree
            .take_departed()
            .filter(|it| it.bytes >= SMALL_BYTES);
        let cause = self
            .pressure
            .kernels_kill(&victim.filter(|_| has_failed)?, None)?;
        Some(Shortfall {
            why: format!("during the build, {}", Printable(&cause.to_string())),
            jobs: usize::MAX,
            is_collision: false,
        })
    }

    /// Also adds up what they hold. Cargo and rustdoc themselves do not count: they stay while the
    /// tests run, and no smaller number of jobs would shrink them.
    fn jobs(&mut self) -> Vec<Job> {
        let drives = |pid| match self.tree.name_of(pid)? {
            "cargo" => Some(false),
            "rustdoc" => Some(true),
            _ => None,
        };
        let job = |top| {
            let is_for_doc_test = drives(self.tree.parent_of(top)?)?;
            drives(top).is_none().then(|| Job {
                top,
                held: self.tree.held_under(top),
                is_for_doc_test,
            })
        };
        let mut jobs: Vec<Job> = self.tree.pids().filter_map(job).collect();
        // A build script may run Cargo in its turn.
        let tops: Vec<Pid> = jobs.iter().map(|job| job.top).collect();
        jobs.retain(|job| {
            !(tops.iter()).any(|&it| it != job.top && self.tree.is_under(job.top, it))
        });
        self.held = jobs.iter().map(|job| job.held).sum();
        jobs
    }

    fn largest_of(&self, jobs: &[Job]) -> Option<Holder> {
        let is_in_a_job = |it: &Holder| jobs.iter().any(|job| self.tree.is_under(it.pid, job.top));
        let holders = self.tree.holders().into_iter().filter(is_in_a_job);
        holders.max_by_key(|holder| holder.bytes)
    }

    fn describe(&self, breach: Breach, with_others: bool, jobs: &[Job]) -> String {
        let cause = Cause::Held {
            bytes: self.held,
            breach,
            with_others,
        };
        let largest = self.largest_of(jobs).map(|it| format!("; {}", about(&it)));
        format!("the build {cause}{}", largest.unwrap_or_default())
    }

    /// Pauses every job but `spared`.
    fn pause(&mut self, jobs: &[Job], spared: Option<Pid>) {
        let time = self.tree.processor_time();
        if time != self.worked.0 || self.paused.is_empty() {
            self.worked = (time, Instant::now());
        } else if self.worked.1.elapsed() > STALL {
            self.may_pause = false;
        }
        let others = jobs
            .iter()
            .filter(|job| self.may_pause && Some(job.top) != spared);
        let is_in = |pid| others.clone().any(|job| self.tree.is_under(pid, job.top));
        let pids: BTreeSet<Pid> = self.tree.pids().filter(|&pid| is_in(pid)).collect();
        (pids.difference(&self.paused)).for_each(|&pid| system::send(pid, libc::SIGSTOP));
        (self.paused.difference(&pids)).for_each(|&pid| system::send(pid, libc::SIGCONT));
        if !pids.is_empty() || self.largest.is_some() {
            let both = self.largest.take().into_iter().chain(self.largest_of(jobs));
            self.largest = both.max_by_key(|holder| holder.bytes);
        }
        self.paused = pids;
    }

    fn resume(&mut self) {
        for pid in std::mem::take(&mut self.paused) {
            system::send(pid, libc::SIGCONT);
        }
    }

    /// Cargo is frozen first, or it would report its jobs' deaths as errors.
    fn kill_all(&mut self) {
        let since = Instant::now();
        self.tree.freeze();
        while self.tree.kill() && since.elapsed() < TIME_TO_DIE {
            while system::reap().is_some() {}
            std::thread::sleep(pace::SHORTEST);
        }
        self.pressure.note_departure(&Load::default());
    }
}

fn about(holder: &Holder) -> String {
    let (name, bytes) = (Printable(&holder.name), Bytes(holder.bytes));
    format!(
        "its largest process was {name} (pid {}), with {bytes}",
        holder.pid
    )
}

/// A watcher's tests are no part of the build.
fn is_watcher(pid: Pid) -> bool {
    static OWN: LazyLock<Option<std::path::PathBuf>> =
        LazyLock::new(|| procfs::program(process::id()));
    procfs::program(pid).is_some_and(|program| Some(program) == *OWN)
}

/// The same command, with at most `jobs` at a time.
pub fn with_jobs(command: &Command, runner: Runner, jobs: usize) -> Command {
    let (verb_words, names): (_, &[&str]) = match runner {
        Runner::Nextest => (2, &["--build-jobs"]),
        _ => (1, &["--jobs", "-j"]),
    };
    let (mut copy, mut words) = (Command::new(command.get_program()), command.get_args());
    copy.args(words.by_ref().take(verb_words));
    copy.arg(format!("{}={jobs}", names[0]));
    while let Some(word) = words.next() {
        match names
            .iter()
            .find_map(|name| word.to_str()?.strip_prefix(name))
        {
            Some("") => _ = words.next(),
            Some(_) => {}
            None if word == "--" => _ = copy.arg(word).args(words.by_ref()),
            None => _ = copy.arg(word),
        }
    }
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => copy.env(name, value),
            None => copy.env_remove(name),
        };
    }
    // Cargo would go by the jobserver that these name, and not by its option.
    for name in ["CARGO_MAKEFLAGS", "MAKEFLAGS", "MFLAGS"] {
        copy.env_remove(name);
    }
    copy
}
