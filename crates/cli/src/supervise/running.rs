//! One batch while its process runs.

use std::io;
use std::time::{Duration, Instant};

use hostalloc::__private::budget;
use hostalloc::__private::child::Link;
use hostalloc_protocol::judge::{Told, Verdict};
use hostalloc_protocol::{Cause, WATCHED_VARIABLE};
use tempfile::TempPath;

use super::gauge::Gauge;
use super::harness::{Harness, News, Reader, Said};
use super::inbox::Inbox;
use super::interrupt::Interruption;
use super::stop::Stop;
use super::suite::Suite;
use super::trials::{Serial, Trials};
use super::turn::Turn;
use super::workers::Workers;
use crate::events::Event;
use crate::meter::pace;
use crate::plan::{LIMIT_VARIABLE, Terms};
use crate::policy::batch::{Purpose, Test};
use crate::policy::blame::Suspect;
use crate::policy::limit;
use crate::sampling::{Attribution, Samples};
use crate::system::{self, Exit, Role};

/// A killed process that is stuck in a driver is waited for no longer.
const TIME_TO_DIE: Duration = Duration::from_secs(5);

pub struct Running {
    pub turn: Turn,
    /// Those of its first test.
    pub terms: Terms,
    pub gauge: Gauge,
    pub reader: Box<dyn Reader>,
    pub samples: Samples,
    pub trials: Trials,
    pub exit: Option<Exit>,
    pub stop: Option<Stop>,
    pub interruptions: Vec<Interruption>,
    pub workers: Workers,
    /// `Some` if the kernel killed one of its processes for lack of memory.
    pub kernels_kill: Option<Cause>,
    /// Whether tests in other processes ran meanwhile.
    pub had_company: bool,
    /// Whether a test has had its verdict.
    pub has_progress: bool,
    /// Ended in a way that other tests may have caused.
    pub in_doubt: Vec<Test>,
    /// What the tests that have records kept.
    pub kept: usize,
    /// Whether the batch is known to run one test, whose verdict then waits for the exit status.
    pub is_single: bool,
    pub attribution: Attribution,
    pub inbox: Option<Inbox>,
    /// `None` if the system would not give the memory, as under a small `ulimit -f`.
    pub link: Option<Link>,
    killed_at: Option<Instant>,
    /// Left behind if this process is killed, so that the front can end the batch's processes.
    _mark: Option<TempPath>,
}

impl Running {
    /// Fails with the turn, and why it cannot start.
    pub fn start(
        turn: Turn,
        harness: &mut dyn Harness,
        suite: &Suite,
    ) -> Result<Self, Box<(Turn, Cause, io::ErrorKind)>> {
        let watcher = suite.watcher;
        let fail = |turn, program: &std::ffi::OsStr, error: io::Error| {
            let cause = Cause::CannotStart {
                program: format!("{program:?}"),
                error: error.to_string(),
            };
            Box::new((turn, cause, error.kind()))
        };
        let mut launch = match harness.launch(&suite.selection(&turn.batch)) {
            Ok(launch) => launch,
            Err(error) => return Err(fail(turn, watcher.program().as_ref(), error)),
        };
        let (command, terms) = (&mut launch.command, suite.terms_of(&turn.batch));
        let tokens = budget::enclosing_tokens().into_iter().chain([turn.token]);
        let tokens: Vec<String> = tokens.map(|token| token.to_string()).collect();
        command.env(WATCHED_VARIABLE, tokens.join(","));
        if terms.overrides_variable {
            command.env_remove(LIMIT_VARIABLE);
        }
        let link = Link::new(launch.libtest_test.as_deref()).ok();
        link.iter().for_each(|link| link.attach(command));
        let is_whole = launch.attribution == Attribution::Whole;
        let inbox = (!is_whole).then(|| Inbox::attach(command).ok()).flatten();
        let samples = Samples::attach(
            command,
            watcher.program(),
            launch.attribution,
            &watcher.plan.store,
        );
        launch.reader.prepare(&samples);
        let mark = watcher.run.mark_running(turn.token).ok();
        let pid = match system::spawn(command, Role::Test) {
            Ok(pid) => pid,
            Err(error) => return Err(fail(turn, command.get_program(), error)),
        };

        let mut trials = Trials::default();
        if is_whole {
            trials.begin(turn.batch.tests[0]);
        }
        Ok(Self {
            is_single: is_whole || turn.batch.tests.len() == 1,
            turn,
            terms,
            gauge: Gauge::new(pid),
            reader: launch.reader,
            samples,
            trials,
            exit: None,
            stop: None,
            interruptions: Vec::new(),
            workers: Workers::new(),
            kernels_kill: None,
            had_company: false,
            has_progress: false,
            in_doubt: Vec::new(),
            kept: 0,
            attribution: launch.attribution,
            inbox,
            link,
            killed_at: None,
            _mark: mark,
        })
    }

    pub fn is_live(&self) -> bool {
        self.exit.is_none() && !self.is_being_killed()
    }

    pub fn told(&self) -> Told {
        self.link.as_ref().map(Link::told).unwrap_or_default()
    }

    /// Takes in what the harness and the sampler have to say.
    pub fn listen(&mut self, harness: &dyn Harness, suite: &mut Suite) {
        let mut news = Vec::new();
        self.reader.read(&mut news);
        self.take_news(news, false, harness, suite);
    }

    /// `is_last` says that the process has ended.
    pub fn take_news(
        &mut self,
        news: Vec<News>,
        is_last: bool,
        harness: &dyn Harness,
        suite: &mut Suite,
    ) {
        self.inbox.iter_mut().for_each(Inbox::read);
        let mut steps = Vec::new();
        // Owners are paired first, so that a test's peak is known when its end is judged.
        for item in news {
            match item {
                News::Started(_) if self.attribution == Attribution::Whole => {}
                News::Started(name) => {
                    if self.trials.begin(suite.test(&name)) == 1 {
                        steps.push(Step::Record(0));
                    }
                }
                News::Worker(pid) => _ = self.workers.entry(pid).or_default(),
                News::StartedIn(pid, name) => {
                    let has_begun = &mut self.workers.entry(pid).or_default().has_begun;
                    let is_first = !std::mem::replace(has_begun, true);
                    if self.trials.begin_in(pid, is_first, suite.test(&name)) == 1 {
                        steps.push(Step::Record(0));
                    }
                }
                News::Ended { test, said, label } => {
                    let test = suite.test(&test);
                    steps.push(Step::End(test, self.trials.end(test), said, label));
                }
                News::Cleared(said) => steps.push(Step::Clear(said)),
                News::Repetition => steps.push(Step::Repeat),
                News::Show(event) => steps.push(Step::Show(event)),
            }
        }
        let settled = self.samples.settled(is_last);
        let measured = self
            .trials
            .pair(self.samples.starts(), settled, harness, suite);
        steps.extend(measured.into_iter().map(Step::Record));
        for step in steps {
            match step {
                Step::End(test, serial, said, label) => {
                    self.end_trial(test, serial, (said, label), harness, suite)
                }
                Step::Clear(said) => {
                    if let Some((test, serial)) = self.trials.unclear.pop_front() {
                        self.end_trial(test, Some(serial), (said, None), harness, suite)
                    }
                }
                Step::Repeat => {
                    self.is_single = false;
                    suite.reopen(&self.turn.batch.tests);
                }
                Step::Record(serial) => self.record_if_final(serial, suite),
                Step::Show(Event::Began { .. } | Event::Output(..)) if self.is_for_output() => {}
                Step::Show(event) => suite.events.send(event),
            }
        }
    }

    /// A program that turns out to run no harness is one test after all.
    pub fn fall_back_to_one_test(&mut self, suite: &mut Suite) {
        if self.trials.count == 0
            && let Some(name) = self.reader.unheard_command()
        {
            (self.is_single, self.attribution) = (true, Attribution::Whole);
            self.trials.begin(suite.test(&name));
        }
    }

    pub fn is_for_output(&self) -> bool {
        self.turn.batch.purpose == Purpose::Output
    }

    fn end_trial(
        &mut self,
        test: Test,
        serial: Option<Serial>,
        (said, label): (Said, Option<String>),
        harness: &dyn Harness,
        suite: &mut Suite,
    ) {
        if let Said::Ignored(why) = said {
            self.trials.open.remove(&serial.unwrap_or(Serial::MAX));
            self.has_progress = true;
            suite.conclude(test, Verdict::Skipped(Cause::Reported(why)), label);
            return;
        }
        let Some((serial, trial)) =
            serial.and_then(|it| Some((it, self.trials.open.get_mut(&it)?)))
        else {
            return;
        };
        // A test that the user has named knows itself only by its label.
        let names = [Some(&suite.entries[test].name), label.as_ref()];
        let mut posted = |name: &String| self.inbox.as_mut()?.take(name);
        trial.posted =
            (trial.posted.take()).or_else(|| names.into_iter().flatten().find_map(&mut posted));
        if said == Said::Unclear {
            self.trials.unclear.push_back((test, serial));
            return;
        }
        trial.said = Some((said, label));
        let is_condemned = self
            .stop
            .as_ref()
            .is_some_and(|stop| stop.guilty == Some(serial))
            || self.interruptions.iter().any(|it| it.trial == serial);
        if self.is_single || is_condemned || self.turn.batch.purpose == Purpose::Output {
            return;
        }
        let verdict = trial.verdict_as_said();
        let has_collided = trial
            .posted
            .as_ref()
            .is_some_and(|(report, _)| report.might_fit_alone);
        let can_repeat = harness.manner().can_repeat && !suite.watcher.plan.no_rerun;
        // It may have passed its limit between two looks. Alone, the kernel's own figure will tell.
        let peak = trial
            .usage
            .as_ref()
            .filter(|it| !it.is_uncertain)
            .map(|it| it.peak);
        let is_unseen_hog = matches!(self.attribution, Attribution::Threads { .. })
            && trial.posted.is_none()
            && (peak.zip(suite.known[test].limit))
                .is_some_and(|(peak, limit)| limit::is_well_over(peak, limit));
        match verdict.cause() {
            None if is_unseen_hog => {
                suite.withdraw(test);
                self.trials.open.remove(&serial);
                self.in_doubt.push(test);
            }
            Some(cause) if has_collided && can_repeat => {
                suite.interrupt(&[test], cause, None);
                self.trials.open.remove(&serial);
                self.in_doubt.push(test);
            }
            _ => {
                trial.verdict = Some(suite.conclude(test, verdict, trial.label()));
                self.has_progress = true;
                self.record_if_final(serial, suite);
            }
        }
    }

    /// The first trial may yet turn out to have had the process to itself.
    fn record_if_final(&mut self, serial: Serial, suite: &mut Suite) {
        let is_final = self.trials.open.get(&serial).is_some_and(|trial| {
            trial.verdict.is_some() && (trial.usage.is_some() || self.samples.absence().is_some())
        });
        if is_final && self.trials.count > 1 {
            self.record_shared(serial, suite);
        }
    }

    /// Records a concluded trial that shared the process.
    pub fn record_shared(&mut self, serial: Serial, suite: &mut Suite) {
        let Some(mut trial) = self.trials.open.remove(&serial) else {
            return;
        };
        let has_allocator = trial.posted.is_some() && self.told().has_allocator;
        let mut measured = trial.measurement(has_allocator);
        measured.report.verdict = trial.verdict.unwrap_or_default();
        measured.absence = self.samples.absence();
        match &measured.usage {
            Some(usage) if !usage.is_uncertain => {
                suite.learn(trial.test, usage.peak, Some(usage.kept))
            }
            // For want of its own figure, its part of a batch that had to have fewer threads.
            _ if self.turn.is_narrowed => suite.learn(
                trial.test,
                self.gauge.tree.peak / self.turn.batch.threads,
                None,
            ),
            _ => {}
        }
        self.kept += measured.usage.as_ref().map_or(0, |usage| usage.kept);
        suite.record(trial.test, measured);
    }

    pub fn suspect(&self) -> Suspect {
        let held = self.gauge.tree.held;
        let declared = || self.told().attribute?.needs_bytes;
        let needs = self.turn.promised_bytes().or_else(declared);
        Suspect {
            is_past_its_needs: needs.is_none_or(|needs| held > needs),
            is_growing: self.gauge.growth.is_recent(),
            unseen: self.gauge.unseen.while_growing(),
            beyond_share: held.saturating_sub(self.turn.batch.share_bytes),
            held,
            token: self.turn.token,
        }
    }

    /// Says whether any of its processes was still there.
    pub fn kill(&mut self) -> bool {
        self.killed_at.get_or_insert_with(Instant::now);
        self.gauge.next_look = Instant::now() + pace::SHORTEST;
        self.gauge.tree.kill()
    }

    /// Whether the kernel refused the signal that was to stop it.
    pub fn has_refused(&self) -> bool {
        (self.stop.as_ref()).is_some_and(|stop| matches!(stop.cause, Cause::NotStopped { .. }))
    }

    pub fn is_being_killed(&self) -> bool {
        self.killed_at.is_some()
    }

    /// A killed batch is over only when its memory is back.
    pub fn is_over(&mut self) -> bool {
        match self.killed_at {
            // What cannot be killed keeps its memory, so it is waited for.
            Some(_) if self.exit.is_none() && self.has_refused() => {
                self.gauge.next_look = Instant::now() + pace::LONGEST;
                false
            }
            Some(at) => (!self.kill() && self.exit.is_some()) || at.elapsed() > TIME_TO_DIE,
            None => self.exit.is_some(),
        }
    }
}

/// What a piece of news calls for, in the order in which it came.
enum Step {
    End(Test, Option<Serial>, Said, Option<String>),
    Clear(Said),
    Repeat,
    Record(Serial),
    Show(Event),
}
