//! One test, from its start to its verdict.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, PipeReader};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant, SystemTime};

use hostalloc::__private::Bytes;
use hostalloc::__private::budget::{self, Share, WATCHED_VARIABLE};
use hostalloc::__private::child::{Ending, Harness, Link, Verdict, judge};
use hostalloc_protocol::record::Series;

use super::Watcher;
use super::blame::Suspect;
use super::job::{Finished, Job, Process};
use super::libtest::Logged;
use super::output::Output;
use super::reporter::Event;
use crate::meter::pace;
use crate::meter::tree::Tree;
use crate::runner::plan::{LIMIT_VARIABLE, Limit};
use crate::system::{self, Exit, Role};

/// A test counts as growing for this long after it has taken this much more.
const GROWTH: (Duration, usize) = (Duration::from_millis(500), 2 << 20);
/// A young test is looked at this many times while its age doubles, so short peaks are seen.
const LOOKS_PER_DOUBLING: u32 = 8;
/// A killed process that is stuck in a driver is waited for no longer.
const TIME_TO_DIE: Duration = Duration::from_secs(5);
/// The kernel's peak is less exact than a look, so it fails only a test this far past its limit.
const UNSEEN_EXCESS: usize = 16 << 20;
const MOST_POINTS: usize = 64;

/// Marks a test's processes, and its share.
pub fn new_token() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// A test's turn.
pub struct Admitted {
    pub job: Job,
    pub token: u64,
    /// Given back when dropped.
    pub _share: Option<Share>,
    pub share_bytes: usize,
    pub waited: Duration,
}

pub struct Stopped {
    /// Reads after "held 2 GiB, ".
    why: String,
    pub is_collision: bool,
}

pub struct Running {
    pub turn: Admitted,
    pub tree: Tree,
    pub output: Option<Output>,
    pub since: Instant,
    pub next_look: Instant,
    pub exit: Option<Exit>,
    pub stopped: Option<Stopped>,
    pub had_company: bool,
    pub met_peers: bool,
    pub was_called_slow: bool,
    killed_at: Option<Instant>,
    link: Link,
    started: SystemTime,
    /// When it last grew, and what it held then.
    grew: Option<(Instant, usize)>,
    held_over_time: Timeline,
}

impl Running {
    pub fn start(watcher: &Watcher, turn: Admitted) -> Result<Self, Box<Finished>> {
        let (job, mut command) = (&turn.job, watcher.command());
        let tokens = budget::enclosing_tokens().into_iter().chain([turn.token]);
        let tokens: Vec<String> = tokens.map(|token| token.to_string()).collect();
        command
            .args(&job.arguments)
            .env(WATCHED_VARIABLE, tokens.join(","));
        if job.terms.overrides_variable {
            command.env_remove(LIMIT_VARIABLE);
        }
        let mut launch = || {
            let link = Link::new(job.has_harness.then_some(&job.key.test))?;
            link.attach(&mut command);
            let log = watcher.run.0.join(format!("log-{:x}", turn.token));
            let output = job
                .has_harness
                .then(|| Output::connect(&mut command, job.streams, log));
            let output = output.transpose()?;
            io::Result::Ok((link, output, system::spawn(&mut command, Role::Test)?))
        };
        match launch() {
            Ok((link, output, pid)) => Ok(Self {
                turn,
                tree: Tree::new(pid),
                output,
                since: Instant::now(),
                next_look: Instant::now() + pace::SHORTEST,
                exit: None,
                stopped: None,
                had_company: false,
                met_peers: false,
                was_called_slow: false,
                killed_at: None,
                link,
                started: SystemTime::now(),
                grew: None,
                held_over_time: Timeline::default(),
            }),
            Err(error) => {
                let reason = format!("cannot start {:?}: {error}", command.get_program());
                Err(Box::new(Finished {
                    start_error: Some(error.kind()),
                    ..Finished::unstarted(turn.job, Verdict::Broke(reason).into(), turn.waited)
                }))
            }
        }
    }

    pub fn is_live(&self) -> bool {
        self.exit.is_none() && !self.is_being_killed()
    }

    /// Whether it stands in the budget's queue for its attribute's `needs`.
    pub fn is_waiting(&self) -> bool {
        (self.link.told().attribute).is_some_and(|progress| progress.is_waiting)
    }

    /// Measures it, and stops it if it is over its limit. All tests together have `room` left.
    pub fn look(&mut self, room: usize) {
        let limit = self.turn.job.terms.limit.as_ref();
        let room_at =
            |held| room.min(limit.map_or(usize::MAX, |limit| limit.bytes.saturating_sub(held)));
        let peak = self.tree.peak;
        self.tree.measure(room_at(self.tree.held));
        let (held, now) = (self.tree.held, Instant::now());
        match &mut self.grew {
            Some((_, then)) if held < *then + GROWTH.1 => *then = held.min(*then),
            None if held < GROWTH.1 => {}
            grew => *grew = Some((now, held)),
        }
        let pause = match self.tree.has_newcomer() {
            true => pace::SHORTEST,
            false => pace::time_to_take(room_at(held)).min((now - self.since) / LOOKS_PER_DOUBLING),
        };
        self.next_look = now + pause.clamp(pace::SHORTEST, pace::LONGEST);
        // What hostalloc takes after the test counts only against what all tests share.
        if self.link.resident_at_end(self.tree.root()).is_some() {
            self.tree.peak = peak;
            return;
        }
        self.held_over_time.add(now - self.since, held);
        if let Some(limit) = limit.filter(|limit| held > limit.bytes) {
            self.stop(over(limit, held), false);
        }
    }

    pub fn suspect(&self) -> Suspect {
        let held = self.tree.held;
        let declared = || self.link.told().attribute?.needs_bytes;
        let needs = self.turn.job.terms.needs.or_else(declared);
        Suspect {
            is_past_its_needs: needs.is_none_or(|needs| held > needs),
            is_growing: self.grew.is_some_and(|(at, _)| at.elapsed() < GROWTH.0),
            beyond_share: held.saturating_sub(self.turn.share_bytes),
            held,
            token: self.turn.token,
        }
    }

    pub fn stop(&mut self, why: String, is_collision: bool) {
        self.stopped = Some(Stopped { why, is_collision });
        self.kill();
    }

    /// Says whether any of its processes was still there.
    pub fn kill(&mut self) -> bool {
        self.killed_at.get_or_insert_with(Instant::now);
        self.next_look = Instant::now() + pace::SHORTEST;
        self.tree.kill()
    }

    pub fn is_being_killed(&self) -> bool {
        self.killed_at.is_some()
    }

    /// A killed test is over only when its memory is back.
    pub fn is_over(&mut self) -> bool {
        match self.killed_at {
            Some(at) => (!self.kill() && self.exit.is_some()) || at.elapsed() > TIME_TO_DIE,
            None => self.exit.is_some(),
        }
    }

    /// Also returns the pipes that a daemon still holds.
    pub fn finish(mut self, send: &mut impl FnMut(Event)) -> (Finished, Vec<PipeReader>) {
        let job = self.turn.job;
        let (output, log, pipes) = (self.output.as_mut())
            .map(|output| output.finish(send))
            .unwrap_or_default();
        if let Some((exit, resident)) = self
            .exit
            .as_mut()
            .zip(self.link.resident_at_end(self.tree.root()))
        {
            exit.peak_resident_bytes = resident;
        }
        let logged = Logged::parse(&log, &job.key.test);
        let status =
            (self.exit.as_ref()).map_or(system::killed_by(libc::SIGKILL), |exit| exit.status);
        // It may have ended by itself in the instant before a collision was blamed on it.
        let had_ended = status.signal() != Some(libc::SIGKILL);
        let stopped = (self.stopped).filter(|stopped| !(stopped.is_collision && had_ended));
        let held = (self.exit.as_ref().filter(|_| stopped.is_none()))
            .map_or(self.tree.peak, |exit| self.tree.final_peak(exit));
        // A test that was too quick to be caught has gone over its limit all the same.
        let passed_unseen = (job.terms.limit.as_ref())
            .filter(|limit| held > limit.bytes.saturating_add(UNSEEN_EXCESS));
        let ending = match (&stopped, passed_unseen) {
            (Some(stopped), _) => {
                Ending::Stopped(format!("held {}, {}", Bytes(self.tree.held), stopped.why))
            }
            (None, Some(limit)) => {
                Ending::Stopped(format!("held {}, {}", Bytes(held), over(limit, held)))
            }
            (None, None) => Ending::Exited(status),
        };
        let harness = match &logged {
            Some(Logged::Passed | Logged::Ignored { .. }) => Harness::Passed,
            Some(Logged::Failed { .. }) => Harness::Failed,
            None if job.has_harness => Harness::Silent,
            None => Harness::Absent,
        };
        let mut told = self.link.told();
        told.needs_bytes = job.terms.needs;
        let report = judge(&told, &ending, harness);
        let process = Process {
            status,
            was_stopped: stopped.is_some(),
            started: self.started,
            duration: self.since.elapsed(),
            held,
            resident: self.exit.map(|exit| exit.peak_resident_bytes),
            held_over_time: self.held_over_time.points,
            told,
            picture: self.link.picture(),
            logged,
            label: self.output.and_then(|output| output.label),
            output,
        };
        let finished = Finished {
            process: Some(process),
            ..Finished::unstarted(job, report, self.turn.waited)
        };
        (finished, pipes)
    }
}

fn over(limit: &Limit, held: usize) -> String {
    let size = Bytes(limit.bytes).to_string();
    let just = if size == Bytes(held).to_string() {
        "just "
    } else {
        ""
    };
    format!("{just}over its limit of {size} ({})", limit.source)
}

/// The most seen in each of a bounded number of periods, which lengthen as needed.
#[derive(Default)]
struct Timeline {
    points: Series,
    doublings: u32,
}

impl Timeline {
    fn add(&mut self, age: Duration, bytes: usize) {
        self.points.push((age.as_millis() as u64, bytes as u64));
        self.doublings += u32::from(self.points.len() > MOST_POINTS);
        let period_ms = 2_u64.pow(self.doublings);
        self.points.dedup_by(|later, earlier| {
            let is_same_period = later.0 / period_ms == earlier.0 / period_ms;
            if is_same_period && later.1 > earlier.1 {
                *earlier = *later;
            }
            is_same_period
        });
    }
}
