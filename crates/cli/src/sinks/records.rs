//! Names each test's lines, writes its record, and passes every event on.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;
use std::{env, process};

use hostalloc::__private::sites::Peak;
use hostalloc::__private::{budget, records};
use hostalloc_protocol::Cause;
use hostalloc_protocol::judge::Verdict;
use hostalloc_protocol::line::Line;
use hostalloc_protocol::record::{self, Record, shortened};

use super::complaint::complaint;
use crate::events::{Event, Measurement, Posted, Sink};
use crate::sampling::Stacks;
use crate::sampling::symbols::Symbols;
use crate::terminal::warn;
use crate::watcher::Watcher;

/// The lines of less are not worth the time that naming takes.
const SMALLEST_NAMED_BYTES: usize = 1 << 20;
const MOST_UNWRITTEN_BYTES: usize = 64 << 10;

pub struct Recorder<'a> {
    watcher: &'a Watcher,
    next: &'a mut dyn Sink,
    /// What all records of this watcher have in common.
    common: Record<'static>,
    /// The run's own, and one in `HOSTALLOC_REPORT`. Each is opened for its first record.
    files: Vec<(PathBuf, Option<File>)>,
    /// Whole lines, so that other watchers' never come between their parts.
    unwritten: Vec<u8>,
    symbols: Symbols,
    folder: PathBuf,
}

impl<'a> Recorder<'a> {
    pub fn new(watcher: &'a Watcher, next: &'a mut dyn Sink) -> Self {
        let (plan, run) = (&watcher.plan, watcher.run.name());
        let name = format!("{run}-{}.jsonl", process::id());
        let kept = plan.report.iter().map(|folder| folder.join(&name));
        let attempt = env::var("NEXTEST_ATTEMPT")
            .ok()
            .and_then(|number| number.parse().ok());
        Self {
            watcher,
            next,
            files: kept
                .chain([watcher.run.records()])
                .map(|path| (path, None))
                .collect(),
            common: Record {
                runner: Some(plan.runner.word().into()),
                profile: plan.profile.clone().map(Cow::Owned),
                run: Some(run.into()),
                kind: plan.runners.kind(watcher.program()).map(Cow::Owned),
                attempt: attempt.filter(|&number| number > 1),
                ..Record::default()
            },
            unwritten: Vec::new(),
            symbols: Symbols::default(),
            folder: env::current_dir().unwrap_or_default(),
        }
    }

    fn close(&mut self, test: &mut Measurement) -> io::Result<()> {
        let peak = self.name_peak(test);
        let kept = test
            .usage
            .as_ref()
            .filter(|usage| usage.kept >= SMALLEST_NAMED_BYTES && test.scene.is_none());
        let kept_stacks = kept
            .map(|usage| self.name(&usage.kept_by))
            .unwrap_or_default();
        if let Verdict::Failed(cause) = &test.report.verdict
            && cause.is_news()
        {
            self.next.hear(Event::Complaint {
                test: test.id.test.clone(),
                text: complaint(test, cause, &peak),
                cause: cause.clone(),
            })?;
        }
        let refused = peak.refused.filter(|_| test.report.wanted_bytes.is_some());
        self.write(Record {
            stacks: peak.lines,
            refused,
            kept_stacks,
            ..end_record(test)
        });
        Ok(())
    }

    fn name(&mut self, stacks: &Stacks) -> Vec<Line> {
        self.symbols
            .lines(stacks, self.watcher.program(), &self.folder)
    }

    /// The sampler's picture has all memory. The allocator's serves where it refused a request, or
    /// where it saw what the sampler could not.
    fn name_peak(&mut self, test: &mut Measurement) -> Peak {
        if let Some(posted) = test.posted.as_ref().filter(|posted| posted.has_lines()) {
            // The samples include what the attribute took to name those lines.
            test.usage = None;
            return Peak {
                bytes: 0,
                lines: posted.lines.clone(),
                refused: posted.refused.clone(),
            };
        }
        let is_wanted = |bytes| test.report.is_about_memory || bytes >= SMALLEST_NAMED_BYTES;
        let sampled = test.usage.as_ref().map_or(0, |usage| usage.peak);
        let picture = test
            .process
            .as_ref()
            .and_then(|process| process.picture.as_ref());
        let was_refused = test.report.wanted_bytes.is_some();
        if let Some(picture) = picture.filter(|it| is_wanted(it.peak_bytes()))
            && (was_refused
                || (test.scene.is_none() || test.absence.is_some())
                    && picture.peak_bytes() / 2 > sampled)
        {
            return self
                .symbols
                .peak(picture, self.watcher.program(), &self.folder);
        }
        let at_peak = test
            .usage
            .as_ref()
            .filter(|usage| is_wanted(usage.peak) && !usage.is_uncertain);
        let stacks = test
            .scene
            .as_ref()
            .map(|scene| &scene.stacks)
            .or(at_peak.map(|it| &it.at_peak));
        Peak {
            bytes: sampled as u64,
            lines: stacks.map(|stacks| self.name(stacks)).unwrap_or_default(),
            refused: None,
        }
    }

    fn write(&mut self, record: Record<'_>) {
        let common = self.common.clone();
        let record = Record {
            runner: common.runner,
            profile: common.profile,
            run: common.run,
            kind: common.kind,
            attempt: common.attempt,
            ..record
        };
        serde_json::to_writer(&mut self.unwritten, &record).expect("a record is plain data");
        self.unwritten.push(b'\n');
        if self.unwritten.len() > MOST_UNWRITTEN_BYTES {
            self.append();
        }
    }

    /// A failure costs one warning and the later records, never a test.
    fn append(&mut self) {
        let lines = std::mem::take(&mut self.unwritten);
        self.files.retain_mut(|(path, file)| {
            let mut append = || {
                if file.is_none() {
                    fs::create_dir_all(path.with_file_name(""))?;
                    *file = Some(File::options().append(true).create(true).open(&*path)?);
                }
                file.iter_mut().try_for_each(|file| file.write_all(&lines))
            };
            let complain = |error: &io::Error| {
                warn(format_args!(
                    "warning: cannot write records to {path:?}: {error}"
                ))
            };
            lines.is_empty() || append().inspect_err(complain).is_ok()
        });
    }
}

impl Sink for Recorder<'_> {
    fn hear(&mut self, event: Event) -> io::Result<()> {
        match event {
            Event::Started(id) => self.write(id.record(record::Event::Start)),
            Event::Measured(mut test) => self.close(&mut test)?,
            other => self.next.hear(other)?,
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.append();
        self.next.flush()
    }
}

/// Why a test that ran in a shared process has no peak.
fn unmeasured(test: &Measurement) -> Option<String> {
    let why = match (&test.usage, &test.absence) {
        _ if test.process.is_some() || test.time.is_none() => return None,
        _ if test.posted.as_ref().is_some_and(Posted::has_lines) => return None,
        (Some(usage), _) if !usage.is_uncertain => return None,
        (Some(_), _) => "threads that several tests share took memory while it ran".into(),
        (None, Some(absence)) => format!("it shared its process, and {absence}"),
        (None, None) => {
            "its memory cannot be told from that of the other tests in its process".into()
        }
    };
    Some(why + "; --isolate measures it")
}

fn end_record(test: &Measurement) -> Record<'_> {
    let (report, process, posted) = (&test.report, test.process.as_ref(), test.posted.as_ref());
    let wide = |bytes: Option<usize>| bytes.map(|bytes| bytes as u64);
    let picture = process
        .filter(|process| process.has_allocator)
        .and_then(|it| it.picture.as_ref());
    // A stopped test gives no figures, but its picture has one.
    let heap = report
        .counted
        .map(|it| it.peak_heap)
        .or(picture.map(|it| it.peak_bytes()));
    let usage = test
        .usage
        .as_ref()
        .filter(|usage| !usage.is_uncertain || process.is_some());
    let reason = report.verdict.cause().or(test.first_attempt.as_ref());
    let words = reason.map(|cause| match (report.verdict.cause(), cause) {
        // The memory may have been any of its tests'.
        (None, Cause::Held { .. }) => format!("its process {cause}"),
        _ => cause.to_string(),
    });
    let since_epoch =
        |(started, _): (SystemTime, _)| started.duration_since(SystemTime::UNIX_EPOCH).ok();
    Record {
        outcome: Some(report.verdict.outcome()),
        reason: words.map(|words| shortened(&words).into_owned().into()),
        peak_heap_bytes: wide(heap),
        peak_pinned_bytes: wide(report.counted.map(|counted| counted.peak_pinned)),
        allocations: report.counted.map(|counted| counted.allocations),
        leaked_bytes: wide(report.counted.map(|_| report.leaked_bytes)),
        sampled_bytes: wide(usage.map(|usage| usage.peak)),
        kept_bytes: wide(
            usage
                .filter(|_| process.is_none() && test.scene.is_none())
                .map(|it| it.kept),
        ),
        unmeasured: unmeasured(test).map(Into::into),
        shared_process: process.is_none() && test.time.is_some(),
        waited_ms: Some(test.waited.as_millis() as u64 + report.waited_ms),
        resident_bytes: wide(process.and_then(|it| it.resident).or(report.resident_bytes)),
        started_ms: test
            .time
            .and_then(since_epoch)
            .map(|time| time.as_millis() as u64),
        duration_ms: test.time.map(|(_, duration)| duration.as_millis() as u64),
        held_bytes: wide(process.map(|process| process.held)),
        wanted_bytes: wide(report.wanted_bytes),
        limit_bytes: wide(
            test.limit
                .into_iter()
                .chain(posted.and_then(|it| it.limit))
                .min(),
        ),
        needs_bytes: wide(test.needs.max(posted.and_then(|it| it.needs))),
        budget_bytes: wide(budget::limit()),
        stopped: test.scene.is_some() && !matches!(reason, Some(Cause::NotStopped { .. })),
        killed: test.is_killed,
        rerun: test.first_attempt.is_some(),
        threads_missing: posted.is_some_and(|posted| posted.threads_missing),
        heap_over_time: picture.map(records::series_of).unwrap_or_default(),
        held_over_time: process
            .map(|it| it.held_over_time.clone())
            .unwrap_or_default(),
        ..test.id.record(record::Event::End)
    }
}
