//! The few lines that follow a run.

use std::cmp::Reverse;
use std::fmt::Write as _;
use std::io::{self, Write as _};

use hostalloc::__private::Bytes;
use hostalloc::__private::budget::labels::Printable;
use hostalloc_protocol::record::Outcome;
use hostalloc_protocol::record::{Event, Record};

use super::SMALL_BYTES;
use super::plan::DOC_TESTS;
use super::store::Run;

const HUNGRIEST_SHOWN: usize = 5;
const EACH_KIND_SHOWN: usize = 10;

#[derive(Default)]
pub struct Summary {
    tests: usize,
    hungriest: Vec<(usize, String)>,
    stopped: Kind,
    rerun: Kind,
    skipped: Kind,
    /// To rustdoc, a `should_panic` test that was stopped has passed.
    pub failed_a_doc_test: bool,
}

#[derive(Default)]
struct Kind {
    count: usize,
    shown: Vec<String>,
}

impl Kind {
    fn add(&mut self, record: &Record<'_>) {
        self.count += 1;
        if self.shown.len() < EACH_KIND_SHOWN {
            let reason = record
                .reason
                .as_deref()
                .and_then(|reason| reason.lines().next());
            self.shown.push(match reason {
                Some(reason) => format!("{}: {}", name(record), Printable(reason)),
                None => name(record),
            });
        }
    }
}

impl Summary {
    pub fn read(run: &Run) -> Self {
        let mut summary = Self::default();
        // With no tests there is no file.
        let _ = run.for_each_record(|record| {
            if record.event == Event::End {
                summary.add(&record);
            }
        });
        summary
    }

    pub fn has_tests(&self) -> bool {
        self.tests > 0
    }

    fn add(&mut self, record: &Record<'_>) {
        self.tests += 1;
        let held = record.held_bytes.unwrap_or(0) as usize;
        if held >= SMALL_BYTES {
            self.hungriest.push((held, name(record)));
            self.hungriest.sort_by_key(|&(held, _)| Reverse(held));
            self.hungriest.truncate(HUNGRIEST_SHOWN);
        }
        if record.stopped {
            self.stopped.add(record);
        }
        if record.rerun {
            self.rerun.add(record);
        }
        match record.outcome {
            Some(Outcome::Skipped) => self.skipped.add(record),
            Some(Outcome::Failed) => self.failed_a_doc_test |= record.binary == DOC_TESTS,
            _ => {}
        }
    }

    pub fn print(&self, failed_apart: bool) {
        if !self.has_tests() {
            return;
        }
        let plural = if self.tests == 1 { "" } else { "s" };
        let mut head = format!("hostalloc: {} test{plural} watched", self.tests);
        let mut body = String::new();
        if self.hungriest.is_empty() {
            let _ = write!(head, ", all under {}", Bytes(SMALL_BYTES));
        }
        for (held, name) in &self.hungriest {
            let _ = writeln!(body, "  held {:>9}  {name}", Bytes(*held).to_string());
        }
        for (kind, label, phrase) in [
            (&self.stopped, "stopped", "stopped"),
            (&self.rerun, "run again", "run again alone"),
            (&self.skipped, "skipped", "skipped"),
        ] {
            if kind.count > 0 {
                let _ = write!(head, ", {} {phrase}", kind.count);
            }
            for line in &kind.shown {
                let _ = writeln!(body, "  {label:<14}  {line}");
            }
            if kind.count > kind.shown.len() {
                let _ = writeln!(
                    body,
                    "  {label:<14}  and {} more",
                    kind.count - kind.shown.len()
                );
            }
        }
        if failed_apart {
            body += "  Each test had a process to itself. If they rely on sharing one, use --per-binary.\n";
        }
        let _ = write!(io::stderr(), "{head}\n{body}");
    }
}

fn name(record: &Record<'_>) -> String {
    let (test, binary) = (Printable(&record.test), Printable(&record.binary));
    match record.test.is_empty() {
        true => format!("{binary} (the whole binary)"),
        false => format!("{test} ({binary})"),
    }
}
