//! Which batch comes next, and what follows when one does not reach its end.
//!
//! When a process that several tests share is stopped or crashes, and none of them is proven guilty,
//! an *inquiry* runs each alone. What they do there decides between a guilty test, too many threads,
//! memory that piled up, and a crash that no one test explains. Every path ends a test or counts an
//! attempt, so the schedule always runs out.

use std::collections::VecDeque;

use super::batch::{self, Batch, Known, Purpose, Room, Test};

/// A test that is stopped for others' memory this many times has failed.
pub const MOST_ATTEMPTS: u32 = 5;
/// After this many processes in a row that die before any test, the rest are not tried.
const MOST_FALSE_STARTS: u32 = 3;

/// How a batch's process ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    /// The harness ran what it meant to.
    Complete,
    /// The harness chose not to go on, as after a failure with `--fail-fast`.
    GaveUp,
    /// A log of the runner's own failed it. The harness does without from now on.
    LostLog,
    /// It was stopped while it held this much.
    Stopped { held: usize },
    /// It crashed, exited early, or broke a limit outside any test.
    Crashed,
}

/// What a batch has left to do.
#[derive(Clone, Debug)]
pub struct Aftermath {
    pub end: End,
    /// Whether a test got its verdict.
    pub has_progress: bool,
    /// Whether the end of the process is one test's verdict already.
    pub is_explained: bool,
    /// Begun, and without a verdict.
    pub running: Vec<Test>,
    pub unstarted: Vec<Test>,
    /// Ended in a way that other tests may have caused, or that needs measuring alone.
    pub in_doubt: Vec<Test>,
    /// Failed, with their output lost.
    pub unheard: Vec<Test>,
    /// The group whose set-up was running, if the harness knows.
    pub setting_up: Option<usize>,
    /// The most that the process held.
    pub peak: usize,
}

/// What the schedule has concluded. Each is about the last batch of several tests that broke off.
#[derive(Debug, PartialEq)]
pub enum Finding {
    /// These fail, because their process dies before they begin.
    CannotBegin(Vec<Test>),
    /// It crashed while these were running, and none does so alone.
    Unrepeated(Vec<Test>),
    /// The tests fit only this many at a time.
    Crowded { threads: usize },
    /// Earlier tests had kept too much.
    PiledUp,
}

struct Inquiry {
    suspects: Vec<Test>,
    /// Of the suspects that have run alone.
    peaks: Vec<usize>,
    /// What was held. `None` for a crash.
    held: Option<usize>,
    is_explained: bool,
    /// Whether tests had ended in the process before.
    has_history: bool,
    /// Whether the rest of the batch follows the suspects in the queue.
    has_rest: bool,
}

pub struct Schedule {
    queue: VecDeque<Batch>,
    room: Room,
    inquiry: Option<Inquiry>,
    false_starts: u32,
}

impl Schedule {
    pub fn new(batches: Vec<Batch>, room: Room) -> Self {
        Self {
            queue: batches.into(),
            room,
            inquiry: None,
            false_starts: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// The next batch, if it may start beside those that are `running`. While a hungry one
    /// `is_waiting` for memory, only isolated tests that need no share pass it.
    pub fn next<'a>(
        &mut self,
        mut running: impl ExactSizeIterator<Item = &'a Batch>,
        is_waiting: bool,
    ) -> Option<Batch> {
        let is_idle = running.len() == 0 && !is_waiting;
        let has_thread = running.len() + usize::from(is_waiting) < self.room.threads;
        if is_idle {
            return self.queue.pop_front();
        }
        if !has_thread || !running.all(|batch| batch.overlaps) {
            return None;
        }
        let mut overlapping = self.queue.iter().take_while(|batch| batch.overlaps);
        let next = overlapping.position(|batch| !is_waiting || batch.share_bytes == 0)?;
        self.queue.remove(next)
    }

    /// Undoes [`Self::next`] for a batch that could not start yet.
    pub fn put_back(&mut self, batch: Batch) {
        self.queue.push_front(batch);
    }

    /// Ends the schedule, and returns the batches that had not started.
    pub fn abandon(&mut self) -> Vec<Batch> {
        self.inquiry = None;
        self.queue.drain(..).collect()
    }

    /// Queues another repetition of `tests`.
    pub fn repeat(&mut self, tests: &[Test], known: &[Known]) {
        let known = Vec::from_iter(tests.iter().map(|&test| known[test]));
        for mut batch in batch::divide(&known, self.room) {
            batch.tests.iter_mut().for_each(|it| *it = tests[*it]);
            if batch.purpose == Purpose::Everything {
                batch.purpose = Purpose::Part;
            }
            self.queue.push_back(batch);
        }
    }

    /// Takes in how `batch` went. `known` has every test of the binary.
    pub fn after(&mut self, batch: &Batch, left: Aftermath, known: &[Known]) -> Option<Finding> {
        if left.end == End::GaveUp {
            self.abandon();
            return None;
        }
        if !left.unheard.is_empty() && batch.purpose != Purpose::Output {
            self.queue.push_back(Batch {
                tests: left.unheard.clone(),
                purpose: Purpose::Output,
                threads: 1,
                ..batch.clone()
            });
        }
        match batch.purpose {
            Purpose::Output => {
                // What one test kept may have ended the process for another, so each half tries anew.
                let half = left.unheard.len().div_ceil(2).max(1);
                for tests in left.unheard.chunks(half) {
                    let tests = tests.into();
                    self.queue.push_back(Batch { tests, ..*batch });
                }
                None
            }
            Purpose::Alone { attempt } => self.after_one(batch, attempt, &left),
            Purpose::Everything | Purpose::Part => self.after_several(batch, left, known),
        }
    }

    fn after_one(&mut self, batch: &Batch, attempt: u32, left: &Aftermath) -> Option<Finding> {
        let test = batch.tests[0];
        if left.end == End::LostLog {
            self.queue.push_front(batch.clone());
            return None;
        }
        if !(left.running.is_empty() && left.in_doubt.is_empty()) {
            // It met other processes' tests. The second time, it asks for all that there is.
            let wanted = if attempt == 1 { left.peak } else { usize::MAX };
            let again = self.again(test, attempt + 1, wanted);
            match batch.overlaps {
                true => self.queue.push_back(again),
                false => self.queue.push_front(again),
            }
            return None;
        }
        let inquiry = (self.inquiry.as_mut()).filter(|inquiry| inquiry.suspects.contains(&test))?;
        inquiry.peaks.push(left.peak);
        inquiry.is_explained |= left.end != End::Complete;
        let is_over = |inquiry: &mut Inquiry| inquiry.peaks.len() == inquiry.suspects.len();
        let inquiry = (self.inquiry.take_if(is_over)).filter(|inquiry| !inquiry.is_explained)?;
        let Some(held) = inquiry.held else {
            return Some(Finding::Unrepeated(inquiry.suspects));
        };
        let threads = batch::most_that_fit(inquiry.peaks, held);
        if threads == inquiry.suspects.len() {
            return inquiry.has_history.then_some(Finding::PiledUp);
        }
        if let Some(rest) = self.queue.front_mut().filter(|_| inquiry.has_rest) {
            rest.threads = threads;
        }
        Some(Finding::Crowded { threads })
    }

    fn after_several(
        &mut self,
        batch: &Batch,
        left: Aftermath,
        known: &[Known],
    ) -> Option<Finding> {
        let (mut suspects, mut rest) = (left.running, left.unstarted);
        for &test in left.in_doubt.iter().rev() {
            self.queue.push_front(self.again(test, 2, 0));
        }
        let has_begun = left.has_progress || !left.in_doubt.is_empty() || !suspects.is_empty();
        let is_in_rest = |&group: &usize| rest.iter().any(|&test| known[test].group == group);
        let setting_up = left.setting_up.filter(is_in_rest);
        self.false_starts = match has_begun || setting_up.is_some() {
            true => 0,
            false => self.false_starts + 1,
        };
        let held = match left.end {
            End::Stopped { held } => Some(held),
            _ => None,
        };
        let mut finding = None;
        match left.end {
            End::Complete | End::GaveUp => return None,
            _ if left.is_explained || left.end == End::LostLog => {
                rest.append(&mut suspects);
                rest.sort_unstable();
            }
            _ if !suspects.is_empty() => {}
            _ if !has_begun && !rest.is_empty() => {
                let group = setting_up.unwrap_or(known[rest[0]].group);
                let gives_up = self.false_starts >= MOST_FALSE_STARTS;
                let lost = rest.extract_if(.., |test| gives_up || known[*test].group == group);
                finding = Some(Finding::CannotBegin(lost.collect()));
            }
            End::Stopped { .. } if has_begun => finding = Some(Finding::PiledUp),
            _ => finding = Some(Finding::Unrepeated(Vec::new())),
        }
        // They shared a process only because they were listed after it had started.
        for test in rest.extract_if(.., |test| known[*test].is_isolated) {
            self.queue.push_back(batch::alone(test, 1, 0));
        }
        let has_rest = !rest.is_empty();
        if has_rest {
            let is_same = rest.len() == batch.tests.len();
            self.queue.push_front(Batch {
                tests: rest,
                purpose: if is_same {
                    batch.purpose
                } else {
                    Purpose::Part
                },
                ..*batch
            });
        }
        for &test in suspects.iter().rev() {
            self.queue
                .push_front(self.again(test, 2, held.unwrap_or(0) / suspects.len()));
        }
        if !suspects.is_empty() {
            self.inquiry = Some(Inquiry {
                suspects,
                peaks: Vec::new(),
                held,
                is_explained: false,
                has_history: left.has_progress,
                has_rest,
            });
        }
        finding
    }

    /// It was stopped short of its peak, so it asks for a quarter more than it `had`.
    fn again(&self, test: Test, attempt: u32, had: usize) -> Batch {
        batch::alone(
            test,
            attempt,
            had.saturating_add(had / 4).min(self.room.capacity),
        )
    }
}
