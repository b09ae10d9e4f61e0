//! The watcher's second thread: names stacks, writes records, and tells the audience.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::SystemTime;
use std::{env, mem, process};

use hostalloc::__private::budget::{self, labels::Printable};
use hostalloc::__private::child::{Verdict, advice};
use hostalloc::__private::records::{self, Outcome};
use hostalloc::__private::sites::Peak;
use hostalloc_protocol::TestId as Key;
use hostalloc_protocol::record::{Event as Mark, Record};

use super::Watcher;
use super::job::{Finished, Process};
use crate::runner::plan::Mode;
use crate::sampling::symbols::{self as lines, Symbols};
use crate::warn;

/// While more than this is unreported, no test starts and live output is not read.
const MOST_BACKLOG_BYTES: usize = 4 << 20;
/// What an event weighs besides its text, which also bounds how many can queue.
const EVENT_BYTES: usize = 32 << 10;
/// The lines of a smaller heap are not worth the time that naming takes.
const SMALLEST_NAMED_HEAP: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Out,
    Err,
}

pub enum Event {
    Started(Key),
    /// libtest has begun the test with this label.
    Began(String),
    Output(Stream, Vec<u8>),
    Slow(String),
    Progress(String),
    Finished(Box<Finished>),
}

impl Event {
    fn weight(&self) -> usize {
        EVENT_BYTES
            + match self {
                Self::Output(_, text) => text.len(),
                Self::Finished(test) => test
                    .process
                    .as_ref()
                    .map_or(0, |process| process.output.len()),
                _ => 0,
            }
    }
}

/// Shows a run to people.
pub trait Audience {
    fn shows_progress(&self) -> bool {
        false
    }

    /// Any event but the end of a test.
    fn hear(&mut self, event: Event) -> io::Result<()>;

    /// May change how the test is recorded.
    fn amend(&self, _: &mut Finished) -> Option<Outcome> {
        None
    }

    /// `complaint` is hostalloc's own word on a failure, with the lines that explain it.
    fn conclude(&mut self, test: Finished, complaint: Option<String>) -> io::Result<()>;
}

#[derive(Default)]
struct Shared {
    backlog: AtomicUsize,
    has_lost_its_reader: AtomicBool,
}

pub struct Mailbox(mpsc::Sender<Event>, Arc<Shared>);
pub struct Inbox(mpsc::Receiver<Event>, Arc<Shared>);

pub fn mailbox() -> (Mailbox, Inbox) {
    let ((sender, receiver), shared) = (mpsc::channel(), Arc::<Shared>::default());
    (Mailbox(sender, shared.clone()), Inbox(receiver, shared))
}

impl Mailbox {
    pub fn send(&self, event: Event) {
        self.1.backlog.fetch_add(event.weight(), Relaxed);
        if self.0.send(event).is_err() {
            self.1.has_lost_its_reader.store(true, Relaxed);
        }
    }

    pub fn is_full(&self) -> bool {
        self.1.backlog.load(Relaxed) > MOST_BACKLOG_BYTES
    }

    pub fn has_lost_its_reader(&self) -> bool {
        self.1.has_lost_its_reader.load(Relaxed)
    }
}

impl Inbox {
    pub fn report(self, watcher: &Watcher, audience: &mut impl Audience) {
        let mut recorder = Recorder::new(watcher);
        for event in &self.0 {
            let weight = event.weight();
            let shown = match event {
                Event::Started(key) => {
                    recorder.write(key.record(Mark::Start));
                    Ok(())
                }
                Event::Finished(mut test) => {
                    let outcome = audience.amend(&mut test);
                    let complaint = recorder.close(&mut test, outcome);
                    audience.conclude(*test, complaint)
                }
                other => audience.hear(other),
            };
            self.1.has_lost_its_reader.fetch_or(shown.is_err(), Relaxed);
            self.1.backlog.fetch_sub(weight, Relaxed);
        }
    }
}

struct Recorder<'a> {
    watcher: &'a Watcher,
    run: String,
    /// The run's own, and one in `HOSTALLOC_REPORT`. Each is opened for its first record.
    files: Vec<(PathBuf, Option<File>)>,
    symbols: Symbols,
}

impl<'a> Recorder<'a> {
    fn new(watcher: &'a Watcher) -> Self {
        let run = watcher.run.name();
        let name = format!("{run}-{}.jsonl", process::id());
        let kept = (watcher.plan.report.iter()).map(|folder| folder.join(&name));
        Self {
            watcher,
            files: kept
                .chain([watcher.run.records()])
                .map(|path| (path, None))
                .collect(),
            run,
            symbols: Symbols::default(),
        }
    }

    /// Settles the verdict and records it. Returns what there is to say about a failure.
    fn close(&mut self, test: &mut Finished, outcome: Option<Outcome>) -> Option<String> {
        test.report.verdict = mem::take(&mut test.report.verdict).heeding_on_skip();
        if let Verdict::Skipped(reason) | Verdict::Broke(reason) = &mut test.report.verdict {
            self.watcher.plan.name_the_budgets_source(reason);
        }
        if let Some(rerun) = &mut test.job.rerun {
            self.watcher.plan.name_the_budgets_source(&mut rerun.reason);
        }
        let is_about_memory = test.report.is_about_memory;
        let peak = test
            .process
            .as_ref()
            .and_then(|process| self.name_lines(process, is_about_memory));
        let heap = heap_peak(test);
        let complaint = match &test.report.verdict {
            Verdict::Broke(reason) => {
                let can_explain = |process: &&Process| {
                    is_about_memory
                        && match process.told.has_allocator {
                            // With sampling off, a stopped test's heap is unknown.
                            true => heap.is_some(),
                            // A command may have no Rust in it.
                            false => self.watcher.plan.mode != Mode::Run,
                        }
                };
                let process = test.process.as_ref().filter(can_explain);
                let lines = process.map(|process| {
                    let held = process.held as u64;
                    lines::explain(held, heap, peak.as_ref())
                        + lines::mention_backtraces(held, peak.as_ref())
                });
                let name = Printable(test.job.name());
                Some(format!(
                    "hostalloc: FAILED {name}: {reason}{}{}\n",
                    lines.unwrap_or_default(),
                    peak.as_ref().filter(|_| is_about_memory).map_or("", advice)
                ))
            }
            _ => None,
        };
        if !test.job.is_ignored {
            let mut record = end_record(test, heap);
            record.outcome = outcome.or(record.outcome);
            record.refused =
                (record.wanted_bytes.and(peak.as_ref())).and_then(|peak| peak.refused.clone());
            record.stacks = peak.map(|peak| peak.lines).unwrap_or_default();
            self.write(record);
        }
        complaint
    }

    fn name_lines(&mut self, process: &Process, is_about_memory: bool) -> Option<Peak> {
        let picture = process.picture.as_ref()?;
        let folder = env::current_dir().unwrap_or_default();
        (is_about_memory || picture.peak_bytes() >= SMALLEST_NAMED_HEAP)
            .then(|| self.symbols.peak(picture, self.watcher.program(), &folder))
    }

    /// A failure costs one warning and the later records, never a test.
    fn write(&mut self, record: Record<'_>) {
        let plan = &self.watcher.plan;
        let record = Record {
            runner: Some(plan.mode.word().into()),
            profile: plan.profile.as_deref().map(Into::into),
            run: Some(self.run.as_str().into()),
            ..record
        };
        let mut line = serde_json::to_vec(&record).expect("a record is plain data");
        line.push(b'\n');
        self.files.retain_mut(|(path, file)| {
            let mut append = || {
                if file.is_none() {
                    fs::create_dir_all(path.with_file_name(""))?;
                    *file = Some(File::options().append(true).create(true).open(&*path)?);
                }
                file.iter_mut().try_for_each(|file| file.write_all(&line))
            };
            let complain = |error: &io::Error| {
                warn(format_args!(
                    "warning: cannot write records to {path:?}: {error}"
                ))
            };
            append().inspect_err(complain).is_ok()
        });
    }
}

/// A stopped test gives no figures, but its picture has one.
fn heap_peak(test: &Finished) -> Option<u64> {
    let process = test
        .process
        .as_ref()
        .filter(|process| process.told.has_allocator)?;
    let counted = test.report.counted.map(|counted| counted.peak_heap);
    Some(counted.or(process.picture.as_ref().map(|picture| picture.peak_bytes()))? as u64)
}

fn end_record(test: &Finished, heap: Option<u64>) -> Record<'_> {
    let (job, report, process) = (&test.job, &test.report, test.process.as_ref());
    let wide = |bytes: Option<usize>| bytes.map(|bytes| bytes as u64);
    let attribute = process
        .and_then(|process| process.told.attribute.clone())
        .unwrap_or_default();
    let limit = job.terms.limit.as_ref().map(|limit| limit.bytes);
    let first_attempt = job.rerun.as_ref().map(|rerun| rerun.reason.as_str());
    let since_epoch =
        |process: &Process| process.started.duration_since(SystemTime::UNIX_EPOCH).ok();
    let heap_over_time = process
        .and_then(|process| process.picture.as_ref())
        .map(records::series_of);
    Record {
        outcome: Some(report.verdict.outcome()),
        reason: report
            .verdict
            .reason()
            .or(first_attempt)
            .map(hostalloc_protocol::record::shortened),
        peak_heap_bytes: heap,
        peak_pinned_bytes: wide(report.counted.map(|counted| counted.peak_pinned)),
        allocations: report.counted.map(|counted| counted.allocations),
        leaked_bytes: wide(report.counted.map(|_| report.leaked_bytes)),
        waited_ms: Some(test.waited.as_millis() as u64 + report.waited_ms),
        resident_bytes: wide(process.and_then(|process| process.resident)),
        started_ms: process
            .and_then(since_epoch)
            .map(|time| time.as_millis() as u64),
        duration_ms: process.map(|process| process.duration.as_millis() as u64),
        held_bytes: wide(process.map(|process| process.held)),
        wanted_bytes: wide(report.wanted_bytes),
        limit_bytes: wide(limit.into_iter().chain(attribute.limit_bytes).min()),
        needs_bytes: wide(job.terms.needs.max(attribute.needs_bytes)),
        budget_bytes: wide(budget::limit()),
        stopped: process.is_some_and(|process| process.was_stopped),
        rerun: job.rerun.is_some(),
        heap_over_time: heap_over_time.unwrap_or_default(),
        held_over_time: process
            .map(|process| process.held_over_time.clone())
            .unwrap_or_default(),
        ..job.key.record(Mark::End)
    }
}
