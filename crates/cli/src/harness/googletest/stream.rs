//! Turns the events that one GoogleTest process streams into news of its cases.
//!
//! A skip streams exactly as a failure does. A case that did not pass is a failure at once if it has
//! the words of an assertion. Otherwise it is unclear until its suite ends without a failure, or a
//! result file says what stands at that place.

use std::collections::{HashSet, VecDeque};
use std::mem;
use std::time::SystemTime;

use super::ledger::{Case, Ledger, Part, UNKNOWN_PLACE};
use crate::supervise::harness::{News, Said};

/// A case that has begun, and has not been reported as ended.
struct Open {
    name: String,
    started: SystemTime,
    parts: Vec<Part>,
    /// Whether it passed, and in how many milliseconds.
    end: Option<(bool, u64)>,
}

pub struct Unclear {
    pub name: String,
    pub parts: Vec<Part>,
    /// Its suite failed, and no clear failure accounts for that.
    pub is_suspect: bool,
    pub said: Option<Said>,
}

#[derive(Default)]
pub struct Stream {
    /// `None` for the user's own command. A case that was not asked for is passed over.
    expected: Option<HashSet<String>>,
    is_repeated: bool,
    partial: Vec<u8>,
    suite: Option<String>,
    has_case_in_suite: bool,
    has_failure_in_suite: bool,
    unclear_in_suite: usize,
    open: Option<Open>,
    /// What has come since the last case.
    loose: Vec<Part>,
    iterations: u64,
    pub unclear: VecDeque<Unclear>,
    pub has_begun: bool,
    pub has_suite: bool,
    pub has_failed_case: bool,
    /// An environment's set-up said something, which may have been a skip of everything.
    pub has_remark: bool,
    pub has_ended: bool,
}

impl Stream {
    pub fn new(expected: Option<HashSet<String>>, is_repeated: bool) -> Self {
        Self {
            expected,
            is_repeated,
            ..Self::default()
        }
    }

    pub fn take(&mut self, bytes: &[u8], ledger: &mut Ledger, news: &mut Vec<News>) {
        let Some(last) = memchr::memrchr(b'\n', bytes) else {
            return self.partial.extend(bytes);
        };
        let mut whole = mem::replace(&mut self.partial, bytes[last + 1..].into());
        whole.extend(&bytes[..last]);
        for line in String::from_utf8_lossy(&whole).split('\n') {
            if let Some(event) = line.strip_prefix("event=") {
                let (kind, fields) = event.split_once('&').unwrap_or((event, ""));
                self.take_event(kind, fields, ledger, news);
            }
            self.report_cleared(ledger, news);
        }
    }

    fn take_event(&mut self, kind: &str, fields: &str, ledger: &mut Ledger, news: &mut Vec<News>) {
        // Names are not encoded, and have the rest of the line.
        let name = fields.strip_prefix("name=").unwrap_or_default();
        let has_passed = fields.starts_with("passed=1");
        if kind != "TestPartResult" {
            self.close_case(ledger, news);
        }
        match kind {
            "TestProgramStart" => self.has_begun = true,
            "TestIterationStart" => {
                self.iterations += 1;
                ledger.repetitions += u64::from(self.iterations > 1);
                news.extend(self.is_repeated.then_some(News::Repetition));
            }
            "TestCaseStart" => {
                self.has_remark |= !self.loose.is_empty();
                self.file_loose_parts(ledger);
                (self.suite, self.has_suite) = (Some(name.into()), true);
                (self.has_case_in_suite, self.has_failure_in_suite) = (false, false);
                self.unclear_in_suite = 0;
            }
            "TestStart" => self.open_case(name, news),
            "TestPartResult" => match &mut self.open {
                Some(open) => open.parts.extend(part(fields)),
                None => self.loose.extend(part(fields)),
            },
            "TestEnd" => {
                let time = field(fields, "elapsed_time").trim_end_matches("ms").parse();
                if let Some(open) = &mut self.open {
                    open.end = Some((has_passed, time.unwrap_or(0)));
                    // If it passed, they came from a process that it forked.
                    open.parts.retain(|_| !has_passed);
                }
            }
            "TestCaseEnd" => self.close_suite(has_passed, ledger),
            "TestIterationEnd" => {
                ledger.has_written_first_output |= self.expected.is_none();
                self.has_remark |= !self.loose.is_empty();
                self.file_loose_parts(ledger);
            }
            "TestProgramEnd" => {
                self.has_ended = true;
                ledger.is_complete |= self.expected.is_none();
            }
            _ => {}
        }
    }

    fn open_case(&mut self, name: &str, news: &mut Vec<News>) {
        let name = format!("{}.{name}", self.suite.as_deref().unwrap_or_default());
        self.has_case_in_suite = true;
        // A process that a case has forked may run on into the next one.
        if self.open.is_none() && self.expected.as_ref().is_none_or(|it| it.contains(&name)) {
            news.push(News::Started(name.clone()));
            self.open = Some(Open {
                name,
                started: SystemTime::now(),
                parts: Vec::new(),
                end: None,
            });
        }
    }

    /// The program's own listeners hear of an end after the stream does, and may still fail the case
    /// or write its record. So a case is closed by the event after its end.
    pub fn close_case(&mut self, ledger: &mut Ledger, news: &mut Vec<News>) {
        let Some(mut open) = self.open.take_if(|open| open.end.is_some()) else {
            return;
        };
        let (has_passed, milliseconds) = open.end.unwrap_or_default();
        if !has_passed && open.parts.is_empty() {
            // A listener that heard of its start before the stream did has skipped or failed it.
            open.parts.extend(self.loose.pop());
        }
        let is_skip = |part: &Part| part.message.is_empty() || ledger.skips.contains(&part.place);
        let said = match &open.parts[..] {
            parts if parts.iter().any(Part::is_failure) => Said::Failed,
            _ if has_passed => Said::Passed,
            parts if parts.iter().all(is_skip) => skipped(parts),
            parts => {
                self.unclear_in_suite += 1;
                self.unclear.push_back(Unclear {
                    name: open.name.clone(),
                    parts: parts.into(),
                    is_suspect: false,
                    said: None,
                });
                Said::Unclear
            }
        };
        self.has_failure_in_suite |= said == Said::Failed;
        self.has_failed_case |= said == Said::Failed;
        news.push(News::Ended {
            test: open.name.clone(),
            said: said.clone(),
            label: None,
        });
        let case = Case {
            said,
            parts: open.parts,
            started: open.started,
            milliseconds,
            repetition: ledger.repetitions,
            element: None,
        };
        ledger.enter(open.name, case);
    }

    fn close_suite(&mut self, has_passed: bool, ledger: &mut Ledger) {
        let count = mem::take(&mut self.unclear_in_suite);
        self.suite = None;
        let is_explained = self.has_failure_in_suite || self.loose.iter().any(Part::is_failure);
        let is_the_only_one = count == 1 && self.loose.is_empty();
        for case in self.unclear.iter_mut().rev().take(count) {
            case.is_suspect = !has_passed && !is_explained;
            if has_passed {
                (ledger.skips).extend(case.parts.iter().map(|part| part.place.clone()));
                case.said = Some(skipped(&case.parts));
            } else if case.is_suspect && is_the_only_one {
                case.said = Some(Said::Failed);
            }
        }
        if !has_passed && !is_explained && count == 0 {
            // Only its set-up or tear-down is left to have failed it.
            ledger.outside.append(&mut self.loose);
        }
        self.file_loose_parts(ledger);
    }

    /// A set-up runs in each process, and its failure is listed once.
    pub fn file_loose_parts(&mut self, ledger: &mut Ledger) {
        for part in self.loose.drain(..).filter(Part::is_failure) {
            if !ledger.outside.contains(&part) {
                ledger.outside.push(part);
            }
        }
    }

    pub fn report_cleared(&mut self, ledger: &mut Ledger, news: &mut Vec<News>) {
        while let Some(said) = self.unclear.front().and_then(|case| case.said.clone())
            && let Some(cleared) = self.unclear.pop_front()
        {
            match ledger.cases.get_mut(&cleared.name) {
                // A later repetition may have taken its place, and a failure stands.
                Some(case) if said == Said::Failed && case.said != Said::Failed => {
                    (case.said, case.parts) = (Said::Failed, cleared.parts);
                }
                Some(case) if case.said == Said::Unclear => case.said = said.clone(),
                _ => {}
            }
            self.has_failed_case |= said == Said::Failed;
            news.push(News::Cleared(said));
        }
    }

    /// Keeps what the case that was cut short had said until then.
    pub fn abandon_case(&mut self, ledger: &mut Ledger) -> Option<String> {
        let open = self.open.take()?;
        let case = Case {
            said: Said::Unclear,
            parts: open.parts,
            started: open.started,
            milliseconds: open.started.elapsed().unwrap_or_default().as_millis() as u64,
            repetition: ledger.repetitions,
            element: None,
        };
        ledger.enter(open.name.clone(), case);
        Some(open.name)
    }

    /// The suite whose `SetUpTestSuite` is running.
    pub fn setting_up(&self) -> Option<String> {
        self.suite.clone().filter(|_| !self.has_case_in_suite)
    }
}

pub fn skipped(parts: &[Part]) -> Said {
    Said::Skipped(parts.first().map_or("", |part| part.message.trim()).into())
}

fn field<'a>(fields: &'a str, name: &str) -> &'a str {
    let value = |pair: &'a str| pair.strip_prefix(name)?.strip_prefix('=');
    fields.split('&').find_map(value).unwrap_or_default()
}

/// `None` for what `SUCCEED()` sends.
fn part(fields: &str) -> Option<Part> {
    let decoded = |name| {
        let text = field(fields, name).replace("%0A", "\n").replace("%3D", "=");
        text.replace("%26", "&").replace("%25", "%")
    };
    let place = match (decoded("file"), field(fields, "line")) {
        (file, _) if file.is_empty() => UNKNOWN_PLACE.into(),
        (file, "-1") => file,
        (file, line) => format!("{file}:{line}"),
    };
    let message = decoded("message");
    (message != "Succeeded" && !message.starts_with("Succeeded\n"))
        .then_some(Part { place, message })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One repetition of a suite. A failure has none of an assertion's words, so it is unclear.
    fn repetition(cases: &[&str], has_passed: bool) -> String {
        let passed = u8::from(has_passed);
        let case = |name| {
            format!(
                "event=TestStart&name={name}\nevent=TestPartResult&file=a&line=1&message=odd\n\
                 event=TestEnd&passed={passed}\n"
            )
        };
        format!(
            "event=TestIterationStart\nevent=TestCaseStart&name=S\n{}\
             event=TestCaseEnd&passed={passed}\n",
            String::from_iter(cases.iter().map(case))
        )
    }

    #[test]
    fn an_unclear_failure_outlasts_a_later_pass() {
        // The suite's end clears up an only case. Two have to wait for a result file.
        for cases in [&["A"][..], &["A", "B"]] {
            let (mut stream, mut ledger) = (Stream::new(None, true), Ledger::default());
            let events = repetition(cases, false) + &repetition(cases, true);
            stream.take(events.as_bytes(), &mut ledger, &mut Vec::new());
            for case in &mut stream.unclear {
                case.said = Some(Said::Failed);
            }
            stream.report_cleared(&mut ledger, &mut Vec::new());
            let case = &ledger.cases["S.A"];
            assert_eq!(
                (&case.said, &*case.parts[0].message),
                (&Said::Failed, "odd")
            );
        }
    }
}
