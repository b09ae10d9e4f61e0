//! Starts a harness's batches, measures them, and stops the ones that take too much.
//!
//! This thread only polls and waits. Whatever can block or take long, such as printing and naming
//! stacks, happens in the sinks, on a second thread.

mod again;
mod finish;
mod gauge;
mod growth;
pub mod harness;
mod inbox;
mod interrupt;
mod kills;
mod leavings;
mod muted;
mod orphans;
mod peers;
mod pressure;
mod probe;
mod roster;
mod running;
mod sequel;
mod stop;
mod suite;
mod trials;
mod turn;
mod unseen;
mod workers;

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hostalloc_protocol::judge::Verdict;

pub use finish::Exited;
pub use growth::Growth;
pub use orphans::RELAY_ARGUMENT;
pub use pressure::{Load, Pressure};
pub use probe::{ask, probe};

use crate::events::{self, Event, Sink};
use crate::meter::pace;
use crate::plan::Runner;
use crate::policy::SMALL_BYTES;
use crate::policy::batch::Purpose;
use crate::report::Request;
use crate::sinks::records::Recorder;
use crate::system::{self, Signals};
use crate::terminal::warn;
use crate::watcher::Watcher;
use harness::Harness;
use orphans::Orphans;
use running::Running;
use sequel::Sequel;
use suite::Suite;
use turn::{Beside, Turn};

/// As libtest has it.
const SLOW: Duration = Duration::from_secs(60);
/// How often the front is checked on.
const HEARTBEAT: Duration = Duration::from_millis(100);
/// How often a batch that waits asks for its turn.
const TURN_POLL: Duration = Duration::from_millis(5);
/// After news, more is left to gather for this long, so that quick tests do not pay for a wake each.
const GATHER: Duration = Duration::from_micros(500);
/// Its pipes, its channel and its samples, with some to spare.
const DESCRIPTORS_PER_BATCH: usize = 8;
/// How long the sinks get to write down what they have, when the run is cut short.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// How a binary's tests went.
pub struct Conclusion {
    pub has_failed: bool,
    /// Of the test that ended last.
    pub verdict: Verdict,
    pub exited: Exited,
    /// All that it listed or ran.
    tests: Vec<String>,
    pub was_asked_to_end: bool,
}

/// Runs the tests of `harness`, and shows them through `sink`. If the run is cut short, this process
/// ends too.
pub fn supervise(
    watcher: &Watcher,
    harness: &mut dyn Harness,
    sink: &mut dyn Sink,
) -> Result<Conclusion> {
    let bookmark = again::Bookmark::place(watcher, harness);
    let conclusion = round(watcher, watcher, harness, sink, None)?;
    let tests = &conclusion.tests;
    let bookmark = bookmark.filter(|_| !conclusion.was_asked_to_end);
    if watcher.plan.saves_baseline
        && watcher.plan.runner != Runner::Run
        && let Err(error) = roster::write(watcher, harness.binary(), tests)
    {
        warn(format_args!(
            "warning: cannot tell which tests are gone: {error:#}"
        ));
    }
    if let Some(Err(error)) = bookmark.map(|since| again::measure(watcher, harness, since, tests)) {
        warn(format_args!("warning: cannot measure again: {error:#}"));
    }
    Ok(conclusion)
}

/// Runs all the tests, or only those that the gate `requests`. The records go to `recorded_as`.
fn round(
    watcher: &Watcher,
    recorded_as: &Watcher,
    harness: &mut dyn Harness,
    sink: &mut dyn Sink,
    requests: Option<&[Request]>,
) -> Result<Conclusion> {
    system::adopt_orphans();
    let signals = Signals::catch()?;
    let (sender, receiver) = events::channel();
    let mut pressure = Pressure::new();
    pressure.look(0);
    let (suite, sequel) = Sequel::plan(watcher, harness, sender, &pressure, requests)
        .context("cannot list the tests")?;
    let mut supervisor = Supervisor {
        harness,
        suite,
        sequel,
        waiting: None,
        running: Vec::new(),
        orphans: Orphans::default(),
        pressure,
        signals,
        was_asked_to_end: false,
        next_heartbeat: Instant::now() + HEARTBEAT,
        next_read: Instant::now(),
    };
    thread::scope(|threads| {
        let (delivering, delivered) = mpsc::channel::<()>();
        threads.spawn(move || {
            receiver.deliver(&mut Recorder::new(recorded_as, sink));
            drop(delivering);
        });
        let ran = supervisor.run();
        let conclusion = supervisor.conclude();
        if let Err(signal) = ran {
            let _ = delivered.recv_timeout(LAST_WORDS);
            system::end_like(system::killed_by(signal));
        }
        Ok(conclusion)
    })
}

/// The signal that cuts the run short.
type Interruption = i32;

struct Supervisor<'a> {
    harness: &'a mut dyn Harness,
    suite: Suite<'a>,
    sequel: Sequel,
    waiting: Option<Turn>,
    running: Vec<Running>,
    orphans: Orphans,
    pressure: Pressure,
    signals: Signals,
    was_asked_to_end: bool,
    next_heartbeat: Instant,
    next_read: Instant,
}

impl Supervisor<'_> {
    fn run(&mut self) -> Result<(), Interruption> {
        loop {
            self.start_batches();
            if self.running.is_empty() && self.waiting.is_none() && self.sequel.schedule.is_empty()
            {
                return Ok(());
            }
            self.wait_and_listen();
            self.heed_signals()?;
            self.reap();
            self.look();
            self.finish_batches();
            if Instant::now() >= self.next_heartbeat {
                self.heartbeat()?;
            }
        }
    }

    /// Leaves no batch running.
    fn conclude(mut self) -> Conclusion {
        for batch in &mut self.running {
            batch.stop = None;
            batch.kill();
            batch.record_so_far(&mut self.suite);
        }
        while !self.running.is_empty() {
            self.orphans.adopt(&mut self.running);
            self.reap();
            self.running.retain_mut(|batch| !batch.is_over());
            thread::sleep(pace::SHORTEST);
        }
        self.orphans.conclude(&self.suite);
        self.harness.settle();
        Conclusion {
            was_asked_to_end: self.was_asked_to_end,
            ..self.sequel.conclude(self.suite)
        }
    }

    fn held(&self) -> usize {
        self.running.iter().map(|batch| batch.gauge.tree.held).sum()
    }

    fn load(&self) -> Load {
        let mut load = Load::default();
        for batch in &self.running {
            match batch.is_live() {
                true => load.suspects.push(batch.suspect()),
                false if batch.has_refused() => {}
                false => load.releasing += batch.gauge.tree.held,
            }
        }
        load
    }

    fn reap(&mut self) {
        while let Some(exit) = system::reap() {
            self.orphans.note_exit(exit.pid);
            if let Some(batch) = self
                .running
                .iter_mut()
                .find(|it| it.gauge.tree.root() == exit.pid)
            {
                batch.exit = Some(exit);
            }
        }
    }

    fn start_batches(&mut self) {
        let most = (system::most_descriptors() / DESCRIPTORS_PER_BATCH).max(1);
        let mut blocked = None;
        while !self.suite.events.is_full() && self.running.len() < most {
            let running = self.running.iter().map(|batch| &batch.turn.batch);
            let next = || {
                self.sequel
                    .next(running, blocked.is_some(), self.harness, &mut self.suite)
            };
            let Some(mut turn) = self.waiting.take().or_else(next) else {
                break;
            };
            let promised =
                |it: &Running| it.turn.batch.share_bytes.saturating_sub(it.gauge.tree.held);
            let beside = Beside {
                count: self.running.len(),
                held: self.held(),
                promised: self
                    .running
                    .iter()
                    .map(promised)
                    .fold(0, usize::saturating_add),
            };
            match turn.try_start(beside, &mut self.pressure) {
                Ok(true) => match Running::start(turn, self.harness, &self.suite) {
                    Ok(batch) => self.running.push(batch),
                    Err(failure) => {
                        let (turn, cause, kind) = *failure;
                        self.sequel.refuse(
                            &turn,
                            &Verdict::Failed(cause).into(),
                            Some(kind),
                            &mut self.suite,
                        );
                    }
                },
                Ok(false)
                    if blocked.is_none() && turn.batch.overlaps && turn.batch.share_bytes > 0 =>
                {
                    blocked = Some(turn);
                }
                Ok(false) if blocked.is_none() => {
                    blocked = Some(turn);
                    break;
                }
                Ok(false) => {
                    self.sequel.schedule.put_back(turn.batch);
                    break;
                }
                Err(denied) => self
                    .sequel
                    .refuse(&turn, &denied.report(), None, &mut self.suite),
            }
            // Starting many takes long enough for the first to run away.
            self.look();
        }
        self.waiting = self.waiting.take().or(blocked);
    }

    fn wait_and_listen(&mut self) {
        let now = Instant::now();
        let looks = self.running.iter().map(|batch| batch.gauge.next_look);
        let mut until = looks.fold(self.next_heartbeat, Instant::min);
        if self.waiting.is_some() {
            until = until.min(now + TURN_POLL);
        }
        // If our own reader is slow, tests that print must wait for it.
        if self.suite.events.is_full() {
            self.next_read = now + pace::SHORTEST;
        }
        if now < self.next_read {
            self.signals.wait(
                &[],
                until.min(self.next_read).saturating_duration_since(now),
            );
            return;
        }
        let (mut owners, mut descriptors) = (Vec::new(), Vec::new());
        for (index, batch) in self.running.iter().enumerate() {
            descriptors.extend(batch.reader.descriptors());
            owners.resize(descriptors.len(), Some(index));
        }
        descriptors.extend(self.orphans.descriptors());
        owners.resize(descriptors.len(), None);
        let has_news = self
            .signals
            .wait(&descriptors, until.saturating_duration_since(now));
        let mut with_news: Vec<_> = owners.into_iter().zip(has_news).filter(|it| it.1).collect();
        with_news.dedup();
        for (owner, _) in with_news {
            self.next_read = Instant::now() + GATHER;
            match owner {
                Some(index) => self.running[index].listen(self.harness, &mut self.suite),
                None => self.orphans.read(&self.suite.events),
            }
        }
    }

    fn heed_signals(&mut self) -> Result<(), Interruption> {
        while let Some(signal) = self.signals.take() {
            self.was_asked_to_end |= signal.asks_to_end();
            if signal.asks_to_end()
                && (!self.harness.manner().handles_signals || self.running.is_empty())
            {
                return Err(signal.number);
            }
            // Otherwise it went to the whole process group, so the test has it too.
            let is_from_parent = signal.sender == std::os::unix::process::parent_id();
            let is_only_ours = match self.suite.watcher.plan.runner {
                Runner::Run => is_from_parent,
                // The group is this test's own, and only nextest or the test would signal that.
                Runner::Nextest => !is_from_parent && system::is_in_other_group(signal.sender),
                Runner::Test => false,
            };
            for batch in self.running.iter().filter(|_| is_only_ours) {
                system::send(batch.gauge.tree.root(), signal.number);
            }
        }
        Ok(())
    }

    fn look(&mut self) {
        let now = Instant::now();
        let is_due = |batch: &Running| batch.is_live() && batch.gauge.next_look <= now;
        if !self.running.iter().any(is_due) {
            return;
        }
        let room = self.pressure.room(self.held());
        self.orphans.adopt_if_due(&mut self.running);
        let has_company = self.running.len() > 1 || self.pressure.held_by_peers() >= SMALL_BYTES;
        for batch in &mut self.running {
            batch.had_company |= has_company;
            // Near a bound that they share, one batch's fresh figure is no use beside a stale one.
            let is_stale = batch.gauge.next_look > now + pace::time_to_take(room);
            if is_due(batch) || (batch.is_live() && is_stale) {
                batch.look(room, self.harness, &mut self.suite);
                batch.check_for_kill(&mut self.pressure, &self.suite);
            }
        }
        self.pressure.look_if_due(self.held());
        let known = self.held() + self.orphans.held(room);
        if let Some((before, now)) = self.pressure.accounted(known) {
            for gauge in self.running.iter_mut().map(|batch| &mut batch.gauge) {
                gauge.unseen.note(before, now, &gauge.tree);
            }
        }
        if self.pressure.is_over_budget(self.held()) {
            self.running
                .iter_mut()
                .filter(|batch| batch.is_live())
                .for_each(|batch| _ = batch.gauge.tree.confirm());
        }
        if let Some(blame) = self.pressure.judge(&self.load())
            && let Some(batch) = self
                .running
                .iter_mut()
                .find(|it| it.turn.token == blame.token)
        {
            batch.stop(
                blame.breach,
                blame.is_collision,
                self.harness,
                &mut self.suite,
            );
        }
    }

    fn finish_batches(&mut self) {
        for batch in self.running.iter_mut().filter(|batch| batch.exit.is_some()) {
            // What an interrupted test has started may be what holds the memory.
            if self.was_asked_to_end || !batch.interruptions.is_empty() {
                batch.kill();
            }
        }
        // While its batch is still here, an orphan cannot be taken for another's.
        if self.running.iter().any(|batch| !batch.is_live()) {
            self.orphans.adopt(&mut self.running);
        }
        while let Some(index) = self.running.iter_mut().position(Running::is_over) {
            let mut batch = self.running.remove(index);
            batch.check_for_kill(&mut self.pressure, &self.suite);
            let mut finished = batch.finish(self.harness, &mut self.suite);
            batch.note_remains(&self.suite);
            self.orphans
                .inherit(&batch, std::mem::take(&mut finished.pipes), &self.suite);
            match self.was_asked_to_end {
                true => self.sequel.give_up(finished.exited),
                false => self
                    .sequel
                    .after(&batch, finished, self.harness, &mut self.suite),
            }
            drop(batch);
            self.pressure.note_departure(&self.load());
        }
    }

    fn heartbeat(&mut self) -> Result<(), Interruption> {
        self.next_heartbeat = Instant::now() + HEARTBEAT;
        if !self.suite.watcher.run.has_front() {
            return Err(libc::SIGKILL);
        }
        if self.suite.events.has_failed() {
            return Err(libc::SIGPIPE);
        }
        for batch in self
            .running
            .iter_mut()
            .filter(|batch| !batch.is_for_output())
        {
            if !self.suite.events.is_full() {
                batch.listen(self.harness, &mut self.suite);
            }
            let is_alone = matches!(batch.turn.batch.purpose, Purpose::Alone { .. });
            batch.trials.each_running(|trial| {
                self.suite.record_start(trial.test);
                if is_alone
                    && trial.since.elapsed() >= SLOW
                    && !std::mem::replace(&mut trial.was_called_slow, true)
                {
                    let test = self.suite.entries[trial.test].name.clone();
                    self.suite.events.send(Event::Slow { test });
                }
            });
        }
        Ok(())
    }
}
