//! Follows one GoogleTest process.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::rc::Rc;
use std::sync::mpsc;

use super::console::Trimmer;
use super::ledger::{self, Ledger};
use super::list;
use super::socket::Socket;
use super::stream::{Stream, Unclear, skipped};
use crate::events::{self, Event};
use crate::harness::cpp::{Lone, Progress, was_interrupted, xml};
use crate::harness::pipes::Pipes;
use crate::policy::schedule::End;
use crate::supervise::harness::{Closing, News, Reader, Said};
use crate::supervise::probe;

/// Together they take more than a socket holds.
const MOST_READS: usize = 64;

pub struct Streamed {
    pub progress: Rc<Progress>,
    pub ledger: Rc<RefCell<Ledger>>,
    pub socket: Socket,
    pub stream: Stream,
    pub forwarded: Option<mpsc::Sender<Vec<u8>>>,
    /// Empty for the user's own command, which keeps its streams.
    pub pipes: Pipes,
    pub trimmer: Trimmer,
    pub is_as_typed: bool,
    pub lone: Option<Lone>,
    /// The XML file that it writes at its end.
    pub results: Option<PathBuf>,
    /// The program, for a second look at unclear cases.
    pub spare: Command,
    /// News that was read to answer a question.
    pub early: Vec<News>,
}

impl Streamed {
    /// Says whether there may be more.
    fn read_events(&mut self) -> bool {
        let (bytes, has_more) = self.socket.read();
        (self.stream).take(&bytes, &mut self.ledger.borrow_mut(), &mut self.early);
        if let Some(target) = self.forwarded.as_ref().filter(|_| !bytes.is_empty()) {
            // The thread has said why it has gone.
            let _ = target.send(bytes);
        }
        has_more
    }

    fn read_all_events(&mut self) {
        self.socket.decide();
        while self.read_events() {}
    }

    /// Gives every unclear case its word. `results` is what the process wrote, if it did.
    fn clear(&mut self, results: &str, may_run_again: bool) {
        let is_open = |case: &Unclear| case.said.is_none();
        let mut ledger = self.ledger.borrow_mut();
        let is_known = |case: &Unclear, ledger: &Ledger| {
            (case.parts.iter()).all(|part| ledger.skips.contains(&part.place))
        };
        let mut has_evidence = !results.is_empty();
        if self.stream.unclear.iter().any(is_open) {
            learn_skips(results, &mut ledger);
        }
        // One case for each place is enough. Its second run says only what stands there.
        let unknown =
            (self.stream.unclear.iter()).filter(|it| is_open(it) && !is_known(it, &ledger));
        let places = |case: &Unclear| Vec::from_iter(case.parts.iter().map(|it| it.place.clone()));
        let samples: HashMap<_, _> = unknown.map(|case| (places(case), &*case.name)).collect();
        if may_run_again && !has_evidence && !samples.is_empty() {
            let (path, names) = (self.progress.fresh_path("again.xml"), samples.into_values());
            let filter = Vec::from_iter(names.map(list::pattern)).join(":");
            let command = self
                .spare
                .arg(list::output_flag(&path))
                .stdout(Stdio::null());
            let text = list::add_filter(command, &filter, &self.progress)
                .and_then(|()| self.progress.probe(command))
                .and_then(|()| xml::read(&path));
            learn_skips(&text.unwrap_or_default(), &mut ledger);
            has_evidence = true;
        }
        for case in self.stream.unclear.iter_mut().filter(|case| is_open(case)) {
            // With no evidence, the program ran to its end, and its own status has the last word.
            let is_skip = is_known(case, &ledger) || !(has_evidence || case.is_suspect);
            case.said = Some(if is_skip {
                skipped(&case.parts)
            } else {
                Said::Failed
            });
        }
        self.stream.report_cleared(&mut ledger, &mut self.early);
    }

    /// GoogleTest closes its stream at the end of `RUN_ALL_TESTS`, and aborts if that is called again.
    /// A run of no cases shows whether that is why it has aborted.
    fn runs_twice(&mut self) -> io::Result<bool> {
        let path = self.progress.fresh_path("errors");
        let address = self.socket.address()?;
        let command = self.spare.args(["--gtest_filter=-*", "--gtest_output="]);
        command.arg(format!("--gtest_stream_result_to={address}"));
        command.stdout(Stdio::null()).stderr(File::create(&path)?);
        probe(command, self.progress.limit)?;
        Ok(xml::read(&path)?.contains("can be called only when there is a connection"))
    }

    fn end(&self) -> End {
        match (self.stream.has_ended, self.stream.has_suite) {
            (false, _) => End::Crashed,
            (true, false) if self.stream.has_remark => End::GaveUp,
            (true, _) => End::Complete,
        }
    }
}

/// Notes the places at which a result file has a skip, and no failure.
fn learn_skips(results: &str, ledger: &mut Ledger) {
    let mut failures = HashSet::new();
    for part in ledger::cases_in(results).flat_map(|(_, case)| case.children()) {
        let place = part.text().lines().next().unwrap_or_default().to_owned();
        match part.name() {
            "skipped" => drop(ledger.skips.insert(place)),
            "failure" => drop(failures.insert(place)),
            _ => {}
        }
    }
    ledger.skips.retain(|place| !failures.contains(place));
}

impl Reader for Streamed {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        (self.socket.descriptors().chain(self.pipes.descriptors())).collect()
    }

    fn read(&mut self, news: &mut Vec<News>) {
        for (stream, text) in self.pipes.read() {
            let text = match stream {
                events::Stream::Out => self.trimmer.trim(&text),
                events::Stream::Err => text,
            };
            news.push(News::Show(Event::Output(stream, text)));
        }
        // At a stop, the running case is the last that has begun, so none may be left unread.
        for _ in 0..MOST_READS {
            if !self.read_events() {
                break;
            }
        }
        Lone::pass_on(self.lone.as_mut(), &mut self.early, news);
    }

    fn unheard_command(&mut self) -> Option<String> {
        self.read_all_events();
        let is_as_typed = self.is_as_typed && self.lone.is_none();
        self.progress
            .unheard_command(is_as_typed && !self.stream.has_begun)
    }

    fn has_lost_track(&self) -> bool {
        self.socket.is_closed() && !self.stream.has_ended && self.lone.is_none()
    }

    fn finish(&mut self, status: ExitStatus, news: &mut Vec<News>) -> Closing {
        self.read_all_events();
        self.read(news);
        let rest = self.trimmer.finish();
        news.push(News::Show(Event::Output(events::Stream::Out, rest)));
        let mut ledger = self.ledger.borrow_mut();
        self.stream.close_case(&mut ledger, &mut self.early);
        self.stream.file_loose_parts(&mut ledger);
        let cut_short = self.stream.abandon_case(&mut ledger);
        drop(ledger);

        // The user's file may be an old one, or that of an earlier repetition.
        let is_read = match self.is_as_typed {
            true => self.stream.has_ended && !self.stream.unclear.is_empty(),
            false => self.stream.has_ended || self.lone.is_some(),
        };
        let path = self
            .results
            .as_ref()
            .filter(|path| is_read && path.is_file());
        let results = path.and_then(|it| xml::read(it).ok()).unwrap_or_default();
        self.clear(&results, !self.stream.has_ended && !was_interrupted(status));
        Lone::pass_on(self.lone.as_mut(), &mut self.early, news);
        let has_aborted =
            self.is_as_typed && self.stream.has_ended && status.signal() == Some(libc::SIGABRT);
        if has_aborted && self.runs_twice().unwrap_or(false) {
            let why = "hostalloc: it calls RUN_ALL_TESTS twice, so it runs again, as one test\n";
            news.push(News::Show(Event::Output(events::Stream::Err, why.into())));
            self.progress.is_unheard.set(true);
            self.ledger.borrow_mut().cannot_stream = true;
            return End::LostLog.into();
        }
        let mut ledger = self.ledger.borrow_mut();
        let mut reports_ends = !self.progress.is_unheard.get();
        if let Some(mut lone) = self.lone.take() {
            reports_ends = !self.is_as_typed || cut_short.is_some() || lone.said.is_some();
            if let Some(case) = &cut_short {
                // A case that closes the socket still leaves a file.
                let filed = ledger::cases_in(&results).find(|(name, _)| name == case);
                lone.said = filed.map(|(_, element)| ledger::said_of(&element));
                if let Some((entry, said)) = ledger.cases.get_mut(case).zip(lone.said.clone()) {
                    entry.said = said;
                }
            }
            (self.progress.has_vanished).set(self.stream.has_ended && lone.said.is_none());
            news.extend(lone.end());
        } else if self.stream.has_ended && !status.success() && !self.stream.has_failed_case {
            self.progress.note_failure();
        }
        ledger.enter_file(&results);
        Closing {
            reports_ends,
            setting_up: self.stream.setting_up(),
            pipes: self.pipes.remaining(true),
            ..if reports_ends {
                self.end()
            } else {
                End::Complete
            }
            .into()
        }
    }
}
