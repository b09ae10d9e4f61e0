//! Follows one Catch2 process, through a pipe that its XML reporter writes to.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::process::{self, Command, ExitStatus};
use std::rc::Rc;

use super::case::{Case, Kind};
use super::console::Console;
use super::ledger::Ledger;
use super::options::Target;
use super::stream::{Piece, Stream};
use crate::events::{self, Event};
use crate::harness::cpp::{Lone, Progress, xml};
use crate::policy::schedule::End;
use crate::supervise::harness::{Closing, News, Reader, Said};

/// More than a pipe holds.
const MOST_BYTES_AT_ONCE: u64 = 1 << 20;

/// The program opens it by a path that only its own user can follow.
pub struct Pipe {
    reader: PipeReader,
    /// Keeps it from reading as closed until the program has opened it.
    writer: Option<PipeWriter>,
    is_closed: bool,
}

impl Pipe {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        Ok(Self {
            reader,
            writer: Some(writer),
            is_closed: false,
        })
    }

    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.reader.as_raw_fd())
    }

    fn read(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let read = (&self.reader)
            .take(MOST_BYTES_AT_ONCE)
            .read_to_end(&mut bytes);
        self.is_closed = read.is_ok_and(|count| (count as u64) < MOST_BYTES_AT_ONCE);
        self.writer.take_if(|_| !bytes.is_empty());
        bytes
    }
}

pub struct Piped {
    pub progress: Rc<Progress>,
    pub ledger: Rc<RefCell<Ledger>>,
    pub pipe: Pipe,
    pub stream: Stream,
    /// The cases that it has been asked for. `None` for the user's own command.
    pub expected: Option<HashSet<String>>,
    /// Where its cases are printed, unless it has a console reporter of its own.
    pub consoles: Vec<(Console, Target)>,
    pub lone: Option<Lone>,
    /// After this many failed assertions, it leaves the rest of its cases out.
    pub most_failures: Option<usize>,
    pub failures: usize,
    /// The command for its lone case, with no reporter.
    pub spare: Option<Command>,
    /// News that has not been passed on yet.
    pub early: Vec<News>,
}

impl Piped {
    fn read_pipe(&mut self) {
        let bytes = self.pipe.read();
        if self.expected.is_none() {
            let mut ledger = self.ledger.borrow_mut();
            ledger
                .first_output
                .iter_mut()
                .for_each(|it| it.extend(&bytes));
        }
        for piece in self.stream.take(&bytes) {
            self.take_piece(piece, true);
        }
    }

    /// A case that closes the pipe and passes looks like one that calls `exit(0)`. A report on
    /// standard output tells them apart.
    fn reaches_its_end(&mut self) -> io::Result<bool> {
        let Some(command) = &mut self.spare else {
            return Ok(false);
        };
        let path = self.progress.fresh_path("again");
        command
            .args(["--reporter", "xml"])
            .stdout(File::create(&path)?);
        self.progress.probe(command)?;
        Ok(xml::read(&path)?.contains("<OverallResult success=\"true\""))
    }

    fn take_piece(&mut self, piece: Piece, is_whole: bool) {
        let is_expected = |name| self.expected.as_ref().is_none_or(|it| it.contains(name));
        let mut ledger = self.ledger.borrow_mut();
        match piece {
            Piece::Head(text) if ledger.head.is_empty() => ledger.head = text,
            Piece::Start { name } if is_expected(&name) => self.early.push(News::Started(name)),
            Piece::End { name, tag, element } if is_expected(&name) => {
                let case = xml::elements(&element).next().map(|it| Case::of(&it));
                for ((console, target), case) in self
                    .consoles
                    .iter()
                    .flat_map(|it| Some(it).zip(case.as_ref()))
                {
                    let mut show = |stream, text: String| {
                        let event = (!text.is_empty()).then(|| Event::Output(stream, text.into()));
                        self.early.extend(event.map(News::Show));
                    };
                    // The XML reporter has captured these.
                    let line =
                        |text: &str| format!("{text}{}", if text.is_empty() { "" } else { "\n" });
                    show(events::Stream::Out, line(&case.out));
                    show(events::Stream::Err, line(&case.err));
                    match target {
                        Target::Out => show(events::Stream::Out, console.case(case)),
                        Target::Err => show(events::Stream::Err, console.case(case)),
                        Target::File(_) => ledger.console += &console.case(case),
                    }
                }
                if is_whole {
                    let said = case.as_ref().map_or(Said::Failed, said_of);
                    if said == Said::Failed {
                        let notes = case.iter().flat_map(|case| &case.notes);
                        self.failures += notes.filter(|it| it.kind.is_failure()).count().max(1);
                    }
                    let (test, label) = (name.clone(), None);
                    self.early.push(News::Ended { test, said, label });
                }
                ledger.cases.insert((name, tag), element);
            }
            _ => {}
        }
    }
}

fn said_of(case: &Case) -> Said {
    match case.notes.iter().find(|note| note.kind == Kind::Skip) {
        _ if case.has_failed => Said::Failed,
        Some(skip) => Said::Skipped(skip.messages.last().cloned().unwrap_or_default()),
        None => Said::Passed,
    }
}

impl Reader for Piped {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::from_iter((!self.pipe.is_closed).then(|| self.pipe.reader.as_fd()))
    }

    fn read(&mut self, news: &mut Vec<News>) {
        self.read_pipe();
        Lone::pass_on(self.lone.as_mut(), &mut self.early, news);
    }

    fn unheard_command(&mut self) -> Option<String> {
        self.read_pipe();
        let is_as_typed = self.expected.is_none() && self.lone.is_none();
        self.progress
            .unheard_command(is_as_typed && !self.stream.has_begun())
    }

    fn has_lost_track(&self) -> bool {
        self.pipe.is_closed && !self.stream.has_ended() && self.lone.is_none()
    }

    fn finish(&mut self, status: ExitStatus, news: &mut Vec<News>) -> Closing {
        self.read_pipe();
        let (has_ended, is_as_typed) = (self.stream.has_ended(), self.expected.is_none());
        let rest = self.stream.finish();
        let was_cut_short = rest.is_err();
        match rest {
            Ok(tail) if is_as_typed => self.ledger.borrow_mut().tail = tail,
            Ok(_) => {}
            Err(case) => self.take_piece(case, false),
        }
        Lone::pass_on(self.lone.as_mut(), &mut self.early, news);
        let mut reports_ends = !self.progress.is_unheard.get();
        if let Some(mut lone) = self.lone.take() {
            reports_ends = !is_as_typed || was_cut_short || lone.said.is_some();
            self.progress
                .has_vanished
                .set(has_ended && lone.said.is_none());
            if was_cut_short {
                let has_passed = status.success() && self.reaches_its_end().unwrap_or(false);
                lone.said = has_passed.then_some(Said::Passed);
            }
            news.extend(lone.end());
        } else if has_ended && !status.success() && self.failures == 0 {
            self.progress.note_failure();
        }
        let end = match has_ended || !reports_ends {
            true if self.most_failures.is_some_and(|most| self.failures >= most) => End::GaveUp,
            true => End::Complete,
            false => End::Crashed,
        };
        Closing {
            reports_ends,
            ..end.into()
        }
    }
}
