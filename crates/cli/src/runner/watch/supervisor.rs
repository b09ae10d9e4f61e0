//! The loop that starts tests, waits, and looks at them.

use std::collections::BTreeSet;
use std::io::{ErrorKind, PipeReader, Read};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::Result;
use hostalloc::__private::Bytes;
use hostalloc::__private::child::Verdict;

use super::Watcher;
use super::job::{Finished, Job, Rerun, Streams};
use super::pressure::{Load, Pressure};
use super::reporter::{self, Audience, Event, Mailbox};
use super::running::Running;
use super::turns::{Next, Turns};
use crate::meter::pace::{self, Costly};
use crate::meter::procfs;
use crate::runner::SMALL_BYTES;
use crate::runner::plan::Mode;
use crate::system::{self, Pid, Signals};

/// As libtest has it.
pub const SLOW: Duration = Duration::from_secs(60);
/// How often the front is checked on, and progress is shown.
const HEARTBEAT: Duration = Duration::from_millis(100);
/// How often a test that waits asks for its turn.
const TURN_POLL: Duration = Duration::from_millis(5);
/// Each takes a descriptor. Beyond this, the oldest daemon's output is no longer read.
const MOST_DAEMON_PIPES: usize = 128;
/// Its pipes and its channel, with some to spare.
const DESCRIPTORS_PER_TEST: usize = 5;

/// Runs `jobs`, at most `threads` at a time. If the run is cut short, this process ends too.
pub fn supervise(
    watcher: &Watcher,
    jobs: impl Iterator<Item = Job>,
    threads: usize,
    audience: &mut (impl Audience + Send),
) -> Result<()> {
    let threads = threads
        .min(system::most_descriptors() / DESCRIPTORS_PER_TEST)
        .max(1);
    system::adopt_orphans();
    let signals = Signals::catch()?;
    let shows_progress = audience.shows_progress();
    let (mailbox, inbox) = reporter::mailbox();
    let mut supervisor = Supervisor {
        watcher,
        turns: Turns::new(jobs, threads),
        running: Vec::new(),
        pressure: Pressure::new(),
        signals,
        mailbox,
        shows_progress,
        was_asked_to_end: false,
        daemons: BTreeSet::new(),
        daemon_pipes: Vec::new(),
        orphan_search: Costly::default(),
        next_heartbeat: Instant::now() + HEARTBEAT,
    };
    thread::scope(|threads| {
        threads.spawn(|| inbox.report(watcher, audience));
        supervisor.pressure.look(0);
        while !(supervisor.running.is_empty() && supervisor.turns.is_empty()) {
            supervisor.step();
        }
        drop(supervisor);
    });
    Ok(())
}

struct Supervisor<'a, I: Iterator> {
    watcher: &'a Watcher,
    turns: Turns<I>,
    running: Vec<Running>,
    pressure: Pressure,
    signals: Signals,
    mailbox: Mailbox,
    shows_progress: bool,
    was_asked_to_end: bool,
    /// What ended tests have left running.
    daemons: BTreeSet<Pid>,
    /// Read and dropped, so that those neither block nor die of a broken pipe.
    daemon_pipes: Vec<PipeReader>,
    orphan_search: Costly,
    next_heartbeat: Instant,
}

impl<I: Iterator<Item = Job>> Supervisor<'_, I> {
    fn step(&mut self) {
        self.start_tests();
        if self.running.is_empty() && self.turns.is_empty() {
            return;
        }
        self.wait_and_read();
        self.heed_signals();
        self.reap();
        self.look();
        self.finish_tests();
        if Instant::now() >= self.next_heartbeat {
            self.heartbeat();
        }
    }

    fn held(&self) -> usize {
        self.running.iter().map(|test| test.tree.held).sum()
    }

    fn load(&self) -> Load {
        let mut load = Load::default();
        for test in &self.running {
            match test.is_live() {
                true => load.suspects.push(test.suspect()),
                false => load.releasing += test.tree.held,
            }
        }
        load
    }

    fn reap(&mut self) {
        while let Some(exit) = system::reap() {
            self.daemons.remove(&exit.pid);
            if let Some(test) = self
                .running
                .iter_mut()
                .find(|test| test.tree.root() == exit.pid)
            {
                test.exit = Some(exit);
            }
        }
    }

    fn start_tests(&mut self) {
        while !self.mailbox.is_full()
            && let Some(next) = self.turns.next(&self.running, &mut self.pressure)
        {
            let started = match next {
                Next::Start(turn) => {
                    if turn.job.rerun.is_none() && !turn.job.is_ignored {
                        self.mailbox.send(Event::Started(turn.job.key.clone()));
                    }
                    Running::start(self.watcher, *turn)
                }
                Next::Refused(finished) => Err(finished),
            };
            match started {
                Ok(test) => self.running.push(test),
                Err(finished) => self.mailbox.send(Event::Finished(finished)),
            }
            // Starting many takes long enough for the first to run away.
            self.look();
        }
    }

    fn wait_and_read(&mut self) {
        let is_backed_up = self.mailbox.is_full();
        let looks = self.running.iter().map(|test| test.next_look);
        let until = looks.fold(self.next_heartbeat, Instant::min);
        let mut pause = until.saturating_duration_since(Instant::now());
        if is_backed_up || self.turns.is_polling(&self.running) {
            pause = pause.min(if is_backed_up {
                pace::SHORTEST
            } else {
                TURN_POLL
            });
        }
        // If our own reader is slow, tests that print must wait for it.
        let is_read = |test: &Running| !is_backed_up || test.turn.job.streams == Streams::Captured;
        let (mut owners, mut pipes) = (Vec::new(), Vec::new());
        for (index, test) in self
            .running
            .iter()
            .enumerate()
            .filter(|(_, test)| is_read(test))
        {
            pipes.extend(test.output.iter().flat_map(|output| output.pipes()));
            owners.resize(pipes.len(), index);
        }
        pipes.extend(self.daemon_pipes.iter().map(AsFd::as_fd));
        let mut has_news = self.signals.wait(&pipes, pause).into_iter();
        for owner in owners {
            if has_news.next() == Some(true)
                && let Some(output) = &mut self.running[owner].output
            {
                output.pump(&mut |event| self.mailbox.send(event));
            }
        }
        self.daemon_pipes.retain_mut(|pipe| {
            let is_open = |read| matches!(read, Ok(1..) | Err(ErrorKind::WouldBlock));
            has_news.next() != Some(true)
                || is_open(pipe.read(&mut [0; 1 << 16]).map_err(|error| error.kind()))
        });
    }

    fn heed_signals(&mut self) {
        while let Some(signal) = self.signals.take() {
            self.was_asked_to_end |= signal.asks_to_end();
            let is_from_front = signal.sender == std::os::unix::process::parent_id();
            match self.watcher.plan.mode {
                mode if signal.asks_to_end() && (mode == Mode::Test || self.running.is_empty()) => {
                    self.abandon(signal.number)
                }
                Mode::Run if is_from_front => {
                    (self.running.iter())
                        .for_each(|test| system::send(test.tree.root(), signal.number));
                }
                // It went to the whole process group, so the test has it too.
                _ => {}
            }
        }
    }

    /// Leaves no test running, and ends this process by `signal`.
    fn abandon(&mut self, signal: i32) -> ! {
        for test in &mut self.running {
            test.kill();
        }
        while !self.running.is_empty() {
            self.adopt_orphans();
            self.reap();
            self.running.retain_mut(|test| !test.is_over());
            thread::sleep(pace::SHORTEST);
        }
        system::end_like(system::killed_by(signal))
    }

    fn look(&mut self) {
        let now = Instant::now();
        let is_due = |test: &Running| test.is_live() && test.next_look <= now;
        if !self.running.iter().any(is_due) {
            return;
        }
        let room = self.pressure.room(self.held());
        if self.orphan_search.is_due(pace::SHORTEST) {
            self.adopt_orphans();
        }
        let has_company = self.running.len() > 1;
        let has_peers = self.pressure.held_by_peers() >= SMALL_BYTES;
        for test in &mut self.running {
            test.had_company |= has_company;
            test.met_peers |= has_peers;
            // Near a bound that they share, one test's fresh figure is no use beside a stale one.
            let is_stale = test.next_look > now + pace::time_to_take(room);
            if is_due(test) || (test.is_live() && is_stale) {
                test.look(room);
            }
        }
        if let Some(stop) = self.pressure.judge(&self.load())
            && let Some(test) = self
                .running
                .iter_mut()
                .find(|test| test.turn.token == stop.token)
        {
            test.met_peers = stop.involves_peers;
            test.stop(stop.why, stop.is_collision);
        }
    }

    /// A process whose parent has ended is now a child of this one, and still part of its test.
    fn adopt_orphans(&mut self) {
        for child in self.orphan_search.run(|| procfs::children(process::id())) {
            let pid = child.pid;
            if self.daemons.contains(&pid)
                || self.running.iter().any(|test| test.tree.contains(pid))
            {
                continue;
            }
            let (tokens, is_only_test) = (procfs::tokens(pid), self.running.len() == 1);
            let is_its = |test: &&mut Running| match &tokens {
                Some(tokens) => tokens.contains(&test.turn.token),
                None => is_only_test && self.daemons.is_empty(),
            };
            match self.running.iter_mut().find(is_its) {
                Some(test) => test.tree.adopt(pid),
                None if tokens.is_some() => drop(self.daemons.insert(pid)),
                None => {}
            }
        }
    }

    fn finish_tests(&mut self) {
        for test in &mut self.running {
            if self.was_asked_to_end && test.exit.is_some() {
                test.kill();
            }
        }
        if self.running.iter().any(|test| test.is_being_killed()) {
            self.adopt_orphans();
        }
        while let Some(index) = self.running.iter_mut().position(Running::is_over) {
            let test = self.running.remove(index);
            let remains = test.tree.pids().filter(|&pid| pid != test.tree.root());
            self.daemons
                .extend(remains.filter(|&pid| procfs::stat(pid).is_some()));
            let was_blamed = test
                .stopped
                .as_ref()
                .is_some_and(|stopped| stopped.is_collision);
            let (had_company, involves_peers) =
                (test.had_company || test.met_peers, test.met_peers);
            let (finished, pipes) = test.finish(&mut |event| self.mailbox.send(event));
            self.daemon_pipes.extend(pipes);
            self.daemon_pipes
                .drain(..self.daemon_pipes.len().saturating_sub(MOST_DAEMON_PIPES));
            let was_stopped = finished
                .process
                .as_ref()
                .is_some_and(|process| process.was_stopped);
            match (was_blamed && was_stopped) || (finished.report.lacked_headroom && had_company) {
                true => self.settle_collision(finished, involves_peers),
                false => self.mailbox.send(Event::Finished(Box::new(finished))),
            }
            self.pressure.note_departure(&self.load());
        }
    }

    fn settle_collision(&mut self, mut finished: Finished, involves_peers: bool) {
        let reason = finished
            .report
            .verdict
            .reason()
            .unwrap_or_default()
            .to_owned();
        if finished.job.streams == Streams::PassedOn || finished.job.rerun.is_some() {
            // It is not ours to start again, or it has had its second chance.
        } else if self.watcher.plan.no_rerun {
            finished.report.verdict =
                Verdict::Broke(format!("{reason}; not run again (--no-rerun)"));
        } else {
            let held = finished.process.map_or(0, |process| process.held);
            return self.turns.run_again(Job {
                rerun: Some(Rerun {
                    held,
                    involves_peers,
                    reason,
                }),
                ..finished.job
            });
        }
        self.mailbox.send(Event::Finished(Box::new(finished)));
    }

    fn heartbeat(&mut self) {
        self.next_heartbeat = Instant::now() + HEARTBEAT;
        if !self.watcher.run.has_front() {
            self.abandon(libc::SIGKILL);
        }
        if self.mailbox.has_lost_its_reader() {
            self.abandon(libc::SIGPIPE);
        }
        for test in &mut self.running {
            if test.since.elapsed() >= SLOW && !std::mem::replace(&mut test.was_called_slow, true) {
                self.mailbox.send(Event::Slow(test.turn.job.name().into()));
            }
        }
        if self.shows_progress && !self.mailbox.is_full() {
            self.mailbox.send(Event::Progress(self.progress()));
        }
    }

    fn progress(&self) -> String {
        let (queued, busy): (Vec<_>, Vec<_>) =
            self.running.iter().partition(|test| test.is_waiting());
        let size =
            |test: &&Running| format!("{} ({})", test.turn.job.name(), Bytes(test.tree.held));
        let busy: Vec<String> = busy.iter().map(size).collect();
        let mut waiting = queued
            .iter()
            .map(|test| &test.turn.job)
            .chain(self.turns.waiting());
        let waits = waiting
            .next()
            .map_or(String::new(), |first| match waiting.count() {
                0 => format!(" | waits: {}", first.name()),
                more => format!(" | wait: {} and {more} more", first.name()),
            });
        let (held, capacity) = (Bytes(self.held()), Bytes(self.pressure.capacity()));
        format!("{held} of {capacity}{waits} | running: {}", busy.join(", "))
    }
}
