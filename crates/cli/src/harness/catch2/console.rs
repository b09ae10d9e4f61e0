//! Prints cases and totals in the layout of Catch2's console reporter.
//!
//! Version 2 has one reporter at a time, and that must be the XML one for its cases to be followed.
//! In version 3 this stands in for the console reporter only after a restart.

use std::fmt::Write;

use super::case::{Case, Kind, Note, indented};
use super::ledger::Counts;
use crate::harness::cpp::counted;

const WIDTH: usize = 79;
const RED: u8 = 31;
const GREEN: u8 = 32;

#[derive(Clone, Copy)]
pub struct Console {
    pub has_colour: bool,
    /// The time of a section is shown if it took this many seconds.
    pub least_seconds: f64,
}

impl Console {
    fn paint(self, text: &str, colour: u8) -> String {
        match self.has_colour {
            true => format!("\x1b[1;{colour}m{text}\x1b[0m"),
            false => text.into(),
        }
    }

    pub fn case(self, case: &Case) -> String {
        let (mut text, mut headed) = (String::new(), None);
        let head = |index: usize, text: &mut String| {
            let (path, section) = case.sections.get_index(index).expect("it has that section");
            let (rule, dots) = ("-".repeat(WIDTH), ".".repeat(WIDTH));
            let _ = write!(
                text,
                "{rule}\n{}\n{rule}\n{}\n{dots}\n\n",
                path.join("\n  "),
                section.place
            );
        };
        for note in &case.notes {
            if headed.replace(note.section) != Some(note.section) {
                head(note.section, &mut text);
            }
            text += &self.note(note);
        }
        if case.has_failed && !case.notes.iter().any(|note| note.kind.is_failure()) {
            head(0, &mut text);
            let _ = writeln!(
                text,
                "{} it has no assertion, or was meant to fail\n",
                self.paint("FAILED:", RED)
            );
        }
        for (path, section) in case.sections.iter().rev() {
            if let Some(seconds) = section.seconds.filter(|&it| it >= self.least_seconds) {
                let _ = writeln!(text, "{seconds:.3} s: {}", path[path.len() - 1]);
            }
        }
        text
    }

    fn note(self, note: &Note) -> String {
        let (result, label) = match note.kind {
            Kind::Passed => (self.paint("PASSED:\n", GREEN), "with message"),
            Kind::Tolerated => (self.paint("FAILED - but was ok:\n", GREEN), "with message"),
            Kind::Failed => (self.paint("FAILED:\n", RED), "with message"),
            Kind::Explicit => (self.paint("FAILED:\n", RED), "explicitly with message"),
            Kind::Exception => (
                self.paint("FAILED:\n", RED),
                "due to unexpected exception with message",
            ),
            Kind::Fatal => (
                self.paint("FAILED:\n", RED),
                "due to a fatal error condition",
            ),
            Kind::Skip => ("SKIPPED:\n".into(), "explicitly with message"),
            Kind::Warning => (String::new(), "warning"),
            Kind::Benchmark => (String::new(), "benchmark"),
        };
        let label = match note.messages.len() {
            0 => String::new(),
            2.. if label.ends_with("message") => format!("{label}s:\n"),
            _ => format!("{label}:\n"),
        };
        let gap = if note.place.is_empty() { "" } else { ": " };
        let messages = String::from_iter(note.messages.iter().map(|it| indented(it)));
        format!(
            "{}{gap}{result}{}{label}{messages}\n",
            note.place,
            note.expression()
        )
    }

    /// A process that was killed has not counted its `assertions`.
    pub fn totals(self, cases: Counts, assertions: Option<Counts>) -> String {
        let rule = self.paint(
            &"=".repeat(WIDTH),
            if cases.failed > 0 { RED } else { GREEN },
        );
        if cases.total() == 0 {
            return format!("{rule}\nNo tests ran\n\n");
        }
        if cases.passed == cases.total() && assertions.is_none_or(|it| it.total() > 0) {
            let assertions = assertions.map(|it| counted(it.passed, "assertion") + " in ");
            return format!(
                "{rule}\n{} ({}{})\n\n",
                self.paint("All tests passed", GREEN),
                assertions.unwrap_or_default(),
                counted(cases.passed, "test case")
            );
        }
        let columns = |it: Counts| [it.total(), it.passed, it.failed, it.skipped, it.expected];
        let labels = ["", " passed", " failed", " skipped", " failed as expected"];
        let widest = |column: usize| {
            columns(cases)[column].max(columns(assertions.unwrap_or(cases))[column])
        };
        let row = |title: &str, counts: Counts| {
            let mut row = format!("{title}: ");
            for (column, count) in columns(counts).into_iter().enumerate() {
                row += &match (
                    column,
                    format!("{count:width$}", width = widest(column).to_string().len()),
                ) {
                    (0, count) if count == "0" => "- none -".into(),
                    (0, count) => count,
                    (_, count) if count == "0" => continue,
                    (_, count) => format!(" | {count}{}", labels[column]),
                };
            }
            row + "\n"
        };
        let assertions = assertions
            .map(|it| row("assertions", it))
            .unwrap_or_default();
        format!("{rule}\n{}{assertions}\n", row("test cases", cases))
    }
}
