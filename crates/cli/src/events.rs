//! What the supervisor tells the sinks, which run on a thread of their own.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use hostalloc::__private::Picture;
use hostalloc_protocol::judge::{Report, Verdict};
use hostalloc_protocol::line::Line;
use hostalloc_protocol::record::Series;
use hostalloc_protocol::{Cause, TestId};

use crate::meter::tree::{Holder, Remains};
use crate::sampling::{Absence, Stacks, Usage};

/// While more than this has not been shown, no batch starts and no output is read.
const MOST_BACKLOG_BYTES: usize = 4 << 20;
/// What an event weighs besides its text, which also bounds how many can queue.
const EVENT_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stream {
    Out,
    Err,
}

/// Tests are named as their harness names them. An empty name stands for the binary.
pub enum Event {
    /// Output that no harness captured.
    Output(Stream, Vec<u8>),
    /// More of a test's captured output, which may come before or after its end.
    Captured {
        test: String,
        text: Vec<u8>,
    },
    /// The harness has printed that it begins the test with this label.
    Began {
        label: String,
    },
    /// A test in a process of its own has run for a minute.
    Slow {
        test: String,
    },
    /// A test's final verdict. `label` is how its harness shows it, if not by its name.
    Ended {
        test: String,
        label: Option<String>,
        verdict: Verdict,
    },
    /// The test will run again, so what it has captured no longer counts.
    Withdrawn {
        test: String,
    },
    /// hostalloc's word on a failure, with the lines that explain it. It follows `Ended`.
    Complaint {
        test: String,
        cause: Cause,
        text: String,
    },
    /// A line that belongs under a test's failure.
    Remark {
        test: String,
        remark: Remark,
    },
    /// For the records. A test that never gets `Measured` reads as unfinished.
    Started(TestId),
    Measured(Box<Measurement>),
}

pub enum Remark {
    /// Its first attempt was killed, for this test if one was found guilty.
    Interrupted { culprit: Option<String> },
    /// Its captured output went with its process, and is shown from a second run.
    OutputRecovered,
    /// The same, but the second run did not fail, or did not happen.
    OutputLost,
    /// It was stopped while its harness had its output.
    OutputOfHogLost,
}

/// All that is known of one test that has ended.
#[derive(Default)]
pub struct Measurement {
    pub id: TestId,
    pub report: Report,
    pub limit: Option<usize>,
    pub needs: Option<usize>,
    pub waited: Duration,
    /// When it began and how long it ran, if it did.
    pub time: Option<(SystemTime, Duration)>,
    /// What ended its first attempt, if this is a later one.
    pub first_attempt: Option<Cause>,
    /// `None` if other tests ran in its process.
    pub process: Option<OwnProcess>,
    pub usage: Option<Usage>,
    pub absence: Option<Absence>,
    /// `Some` if the runner stopped it.
    pub scene: Option<Scene>,
    pub posted: Option<Posted>,
    /// Whether a signal from outside ended it, or one of its processes.
    pub is_killed: bool,
}

/// The figures of a process that ran one test.
pub struct OwnProcess {
    pub held: usize,
    /// The kernel's peak for its largest process, files included.
    pub resident: Option<usize>,
    pub held_over_time: Series,
    pub has_allocator: bool,
    /// The allocator's own samples.
    pub picture: Option<Picture>,
}

/// What held the memory when a batch was stopped.
#[derive(Default)]
pub struct Scene {
    pub stacks: Stacks,
    /// The largest process, if there were several.
    pub holder: Option<Holder>,
    /// Its files in memory, if they are one test's.
    pub files: Option<Remains>,
    /// The cases that were running in a command that counts as one test.
    pub cases: Vec<String>,
    /// The line at which an interpreted test stood.
    pub place: Option<String>,
}

/// What a test with the attribute or the C interface recorded of itself, besides its report.
#[derive(Default)]
pub struct Posted {
    pub limit: Option<usize>,
    pub needs: Option<usize>,
    pub threads_missing: bool,
    pub lines: Vec<Line>,
    pub refused: Option<Line>,
}

impl Posted {
    /// It has them only if a refusal ended it.
    pub fn has_lines(&self) -> bool {
        !self.lines.is_empty() || self.refused.is_some()
    }
}

/// Shows a run to people, or writes it down.
pub trait Sink: Send {
    fn hear(&mut self, event: Event) -> io::Result<()>;

    /// No event is waiting.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct Shared {
    backlog: AtomicUsize,
    has_failed: AtomicBool,
}

pub struct Sender(mpsc::Sender<Event>, Arc<Shared>);
pub struct Receiver(mpsc::Receiver<Event>, Arc<Shared>);

pub fn channel() -> (Sender, Receiver) {
    let ((sender, receiver), shared) = (mpsc::channel(), Arc::<Shared>::default());
    (Sender(sender, shared.clone()), Receiver(receiver, shared))
}

fn weight(event: &Event) -> usize {
    match event {
        Event::Output(_, text) | Event::Captured { text, .. } => EVENT_BYTES + text.len(),
        _ => EVENT_BYTES,
    }
}

impl Sender {
    pub fn send(&self, event: Event) {
        self.1.backlog.fetch_add(weight(&event), Relaxed);
        if self.0.send(event).is_err() {
            self.1.has_failed.store(true, Relaxed);
        }
    }

    pub fn is_full(&self) -> bool {
        self.1.backlog.load(Relaxed) > MOST_BACKLOG_BYTES
    }

    /// Whether the sink can no longer show anything, as when its reader has gone.
    pub fn has_failed(&self) -> bool {
        self.1.has_failed.load(Relaxed)
    }
}

impl Receiver {
    /// Returns once the sender has been dropped.
    pub fn deliver(self, sink: &mut dyn Sink) {
        let note = |result: io::Result<()>| self.1.has_failed.fetch_or(result.is_err(), Relaxed);
        while let Ok(first) = self.0.recv() {
            for event in [first].into_iter().chain(self.0.try_iter()) {
                self.1.backlog.fetch_sub(weight(&event), Relaxed);
                note(sink.hear(event));
            }
            note(sink.flush());
        }
    }
}
