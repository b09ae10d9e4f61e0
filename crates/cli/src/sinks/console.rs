//! Prints the tests of all batches as one libtest process would have, so that its readers keep working.

use std::collections::HashMap;
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::time::Instant;

use hostalloc_protocol::judge::Verdict;
use tempfile::SpooledTempFile;

use crate::events::{Event, Sink, Stream};

const TERSE_COLUMNS: usize = 87;
/// More of a test's output than this waits for the end of the run in a file.
const SPOOLED_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

/// How the user asked libtest to print.
#[derive(Clone, Copy, Default)]
pub struct Style {
    pub is_terse: bool,
    pub has_colour: bool,
    pub shows_output: bool,
    /// A test's name is printed when it begins, and its result when it ends.
    pub is_one_by_one: bool,
    /// What follows a test's name in the heading of its output.
    pub heading: &'static str,
    /// What stands before and after the reason for which a test is ignored.
    pub around_reason: [&'static str; 2],
}

pub struct Console {
    style: Style,
    since: Instant,
    total: usize,
    ignored: usize,
    /// In the order in which they ended.
    passed: Vec<String>,
    failed: Vec<String>,
    captured: HashMap<String, SpooledTempFile>,
    /// What hostalloc adds below a test's output.
    comments: HashMap<String, String>,
    /// Where long output is kept.
    folder: PathBuf,
    /// The label on a line that has no result yet.
    open_line: Option<String>,
    /// The marks on a line of terse output.
    column: usize,
    unflushed: Vec<u8>,
}

impl Console {
    pub fn open(style: Style, total: usize, folder: PathBuf) -> io::Result<Self> {
        let plural = if total == 1 { "" } else { "s" };
        writeln!(io::stdout(), "\nrunning {total} test{plural}")?;
        Ok(Self {
            style,
            since: Instant::now(),
            total,
            ignored: 0,
            passed: Vec::new(),
            failed: Vec::new(),
            captured: HashMap::new(),
            comments: HashMap::new(),
            folder,
            open_line: None,
            column: 0,
            unflushed: Vec::new(),
        })
    }

    pub fn close(mut self, filtered_out: usize) -> io::Result<()> {
        let of_binary = self.comments.remove("");
        let (passed, failed) = (
            std::mem::take(&mut self.passed),
            std::mem::take(&mut self.failed),
        );
        let result = match failed.is_empty() && of_binary.is_none() {
            true => self.paint("ok", Colour::Green),
            false => self.paint("FAILED", Colour::Red),
        };
        let counts = format!(
            "{} passed; {} failed; {} ignored",
            passed.len(),
            failed.len(),
            self.ignored
        );
        let out = &mut io::stdout().lock();
        if self.style.shows_output {
            self.print_section("successes", passed, out)?;
        }
        if !failed.is_empty() {
            self.print_section("failures", failed, out)?;
        }
        of_binary
            .iter()
            .try_for_each(|comment| write!(out, "\n{comment}"))?;
        writeln!(
            out,
            "\ntest result: {result}. {counts}; 0 measured; {filtered_out} filtered out; finished in {:.2}s\n",
            self.since.elapsed().as_secs_f64()
        )
    }

    fn print_section(
        &mut self,
        title: &str,
        mut tests: Vec<String>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        writeln!(out, "\n{title}:")?;
        let mut gap = "\n";
        for test in &tests {
            let (output, comment) = (self.captured.remove(test), self.comments.remove(test));
            if output.is_none() && comment.is_none() {
                continue;
            }
            writeln!(
                out,
                "{}---- {}{}",
                std::mem::take(&mut gap),
                without_kind(test),
                self.style.heading
            )?;
            let mut last = [b'\n'];
            if let Some(mut output) = output {
                output.rewind()?;
                io::copy(&mut output, out)?;
                output.seek_relative(-1)?;
                io::Read::read_exact(&mut output, &mut last)?;
            }
            if comment.is_some() && last != [b'\n'] {
                writeln!(out)?;
            }
            writeln!(out, "{}", comment.unwrap_or_default())?;
        }
        writeln!(out, "\n{title}:")?;
        tests.sort();
        tests
            .iter()
            .try_for_each(|test| writeln!(out, "    {}", without_kind(test)))
    }

    fn done(&self) -> usize {
        self.passed.len() + self.ignored + self.failed.len()
    }

    fn paint(&self, text: &str, colour: Colour) -> String {
        match self.style.has_colour {
            true => format!("\x1b[{}m{text}\x1b[0m", colour as u8),
            false => text.into(),
        }
    }

    fn print(&mut self, text: &str) {
        self.unflushed.extend(text.bytes());
    }

    /// Leaves `test LABEL ... ` at the end of the output.
    fn open_line(&mut self, label: &str) {
        match self.open_line.replace(label.into()) {
            Some(open) if is_same_test(&open, label) => {}
            Some(_) => self.print(&format!("to be run again\ntest {label} ... ")),
            None => self.print(&format!("test {label} ... ")),
        }
    }

    /// `mark` stands for `result` in terse output, where only a failure has none.
    fn print_result(&mut self, label: &str, result: &str, mark: Option<&str>, colour: Colour) {
        let result = self.paint(result, colour);
        let count = |done: usize| format!(" {done}/{}\n", self.total);
        let (text, column) = match (self.style.is_terse, mark, self.column) {
            (false, ..) => {
                self.open_line(label);
                self.open_line = None;
                (format!("{result}\n"), 0)
            }
            (true, Some(mark), column) if column + 1 < TERSE_COLUMNS => {
                (self.paint(mark, colour), column + 1)
            }
            (true, Some(mark), _) => (self.paint(mark, colour) + &count(self.done() + 1), 0),
            (true, None, 0) => (format!("{label} --- {result}\n"), 0),
            (true, None, _) => (format!("{}{label} --- {result}\n", count(self.done())), 0),
        };
        self.column = column;
        self.print(&text)
    }

    fn end(&mut self, test: String, label: Option<String>, verdict: Verdict) {
        let label = label
            .filter(|_| !self.style.is_terse)
            .unwrap_or(test.clone());
        match verdict {
            Verdict::Skipped(cause) => {
                let [before, after] = self.style.around_reason;
                let result = match cause.to_string() {
                    reason if reason.is_empty() => "ignored".into(),
                    reason => format!("ignored{before}{reason}{after}"),
                };
                self.print_result(&label, &result, Some("i"), Colour::Yellow);
                self.ignored += 1;
                self.captured.remove(&test);
            }
            Verdict::Passed | Verdict::Unknown => {
                self.print_result(&label, "ok", Some("."), Colour::Green);
                if !self.style.shows_output {
                    self.captured.remove(&test);
                }
                self.passed.push(test);
            }
            Verdict::Failed(_) => {
                self.print_result(&label, "FAILED", None, Colour::Red);
                self.failed.push(test);
            }
        }
    }

    fn capture(&mut self, test: String, text: &[u8]) {
        let new = || SpooledTempFile::new_in(SPOOLED_BYTES, &self.folder);
        let output = self.captured.entry(test).or_insert_with(new);
        // With no room for a file, it is shown early rather than lost.
        if output.write_all(text).is_err() {
            self.unflushed.extend(text);
        }
    }
}

/// libtest-mimic lists a test as `[kind] name`.
pub fn without_kind(test: &str) -> &str {
    let parts = test.split_once("] ").filter(|_| test.starts_with('['));
    parts.map_or(test, |(_, name)| name)
}

/// A label is a name, perhaps with padding or ` - should panic` after it.
fn is_same_test(one: &str, other: &str) -> bool {
    let name = |label| str::trim_end(label).trim_end_matches(" - should panic");
    name(one) == name(other)
}

impl Sink for Console {
    fn hear(&mut self, event: Event) -> io::Result<()> {
        match event {
            Event::Began { label } if self.style.is_one_by_one && !self.style.is_terse => {
                self.open_line(&label)
            }
            Event::Output(Stream::Out, text) => self.unflushed.extend(text),
            Event::Output(Stream::Err, text) => {
                self.flush().and_then(|()| io::stderr().write_all(&text))?
            }
            Event::Captured { test, text } if !text.is_empty() => self.capture(test, &text),
            Event::Withdrawn { test } => drop(self.captured.remove(&test)),
            Event::Slow { test } if !self.style.is_one_by_one => self.print(&format!(
                "test {test} has been running for over 60 seconds\n"
            )),
            Event::Ended {
                test,
                label,
                verdict,
            } => self.end(test, label, verdict),
            Event::Complaint { test, text, .. } => *self.comments.entry(test).or_default() += &text,
            Event::Remark { test, remark } => {
                *self.comments.entry(test.clone()).or_default() += &remark.about(&test)
            }
            _ => {}
        }
        match self.unflushed.len() {
            ..SPOOLED_BYTES => Ok(()),
            _ => self.flush(),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut out = io::stdout().lock();
        out.write_all(&std::mem::take(&mut self.unflushed))?;
        out.flush()
    }
}
