//! Follows one libtest process, through its output and its log.

use std::cell::Cell;
use std::os::fd::BorrowedFd;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::log::Log;
use super::transcript::Transcript;
use crate::events::{Event, Stream};
use crate::harness::pipes::Pipes;
use crate::plan::TESTS_FAILED;
use crate::policy::schedule::End;
use crate::sampling::Samples;
use crate::supervise::harness::{Closing, News, Reader};

/// A logged result that has not been printed by now never will be: a test has redirected the output.
const PRINTING_TIME: Duration = Duration::from_secs(1);
/// hostalloc writes these past libtest's capture, so they get past this one too.
const WARNING: &[u8] = b"hostalloc: warning";

pub struct Printed {
    pipes: Pipes,
    log: Option<Log>,
    transcript: Transcript,
    /// The one test whose output all of this is, if that is to be captured.
    captured_for: Option<String>,
    has_log: Rc<Cell<bool>>,
    unconfirmed_since: Option<Instant>,
}

impl Printed {
    pub fn new(
        pipes: Pipes,
        log: Option<Log>,
        transcript: Transcript,
        captured_for: Option<String>,
        has_log: Rc<Cell<bool>>,
    ) -> Self {
        Self {
            pipes,
            log,
            transcript,
            captured_for,
            has_log,
            unconfirmed_since: None,
        }
    }

    fn capture(&self, news: &mut Vec<News>) {
        let (Some(test), mut warnings) = (&self.captured_for, Vec::new()) else {
            return;
        };
        for item in news.iter_mut() {
            if let News::Show(Event::Output(Stream::Out, text)) = item {
                let mut lines = text.split_inclusive(|&byte| byte == b'\n');
                warnings.extend(
                    lines
                        .find(|line| line.starts_with(WARNING))
                        .unwrap_or_default(),
                );
                let (test, text) = (test.clone(), std::mem::take(text));
                *item = News::Show(Event::Captured { test, text });
            }
        }
        news.extend(
            (!warnings.is_empty()).then_some(News::Show(Event::Output(Stream::Err, warnings))),
        );
    }
}

impl Reader for Printed {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.pipes.descriptors()
    }

    fn prepare(&mut self, samples: &Samples) {
        self.log.iter_mut().for_each(|log| log.protect(samples));
    }

    fn read(&mut self, news: &mut Vec<News>) {
        let mut chunks = self.pipes.read();
        if let Some(log) = &mut self.log {
            for (test, said) in log.read(|test| self.transcript.knows(test)) {
                self.transcript.log(&test, said);
            }
            // Standard error comes first, or else in the one pipe with the output.
            if let Some((_, text)) = chunks.first_mut() {
                *text = log.filter(std::mem::take(text));
            }
        }
        for (stream, text) in chunks.into_iter().filter(|(_, text)| !text.is_empty()) {
            match stream {
                Stream::Out => self.transcript.output(&text, news),
                Stream::Err => news.push(News::Show(Event::Output(stream, text))),
            }
        }
        if let Some(log) = self.log.as_mut().filter(|_| self.transcript.has_header) {
            log.hide();
        }
        let has_ended_one = news.iter().any(|item| matches!(item, News::Ended { .. }));
        if self.transcript.unconfirmed == 0 || has_ended_one {
            self.unconfirmed_since = None;
        } else if self
            .unconfirmed_since
            .get_or_insert_with(Instant::now)
            .elapsed()
            > PRINTING_TIME
        {
            self.transcript.believe_the_log(news);
        }
        self.capture(news);
    }

    fn finish(&mut self, status: ExitStatus, news: &mut Vec<News>) -> Closing {
        self.read(news);
        let unheard = self.transcript.finish(news);
        self.capture(news);
        let has_failure = self.transcript.failed().next().is_some();
        let expected = if has_failure { TESTS_FAILED } else { 0 };
        let end = if self.transcript.is_complete() && status.code() == Some(expected.into()) {
            End::Complete
        } else if self.log.as_ref().is_some_and(|log| log.has_ended(status)) {
            self.has_log.set(false);
            End::LostLog
        } else {
            End::Crashed
        };
        Closing {
            unheard,
            pipes: self.pipes.remaining(self.captured_for.is_none()),
            ..end.into()
        }
    }
}
