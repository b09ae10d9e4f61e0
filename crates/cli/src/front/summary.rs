//! The few lines that follow a run.

use std::cmp::Reverse;
use std::fmt::Write as _;
use std::io::{self, Write as _};

use hostalloc::__private::budget::labels::Printable;
use hostalloc_protocol::Bytes;
use hostalloc_protocol::line::by_place;
use hostalloc_protocol::record::{Event, Outcome, Record};
use indexmap::IndexMap;

use crate::plan::DOC_TESTS;
use crate::policy::SMALL_BYTES;
use crate::store::run::{Note, Run};

const LARGEST_SHOWN: usize = 5;
const EACH_KIND_SHOWN: usize = 10;

pub struct Summary<'a> {
    /// By name. A later attempt replaces an earlier.
    rows: IndexMap<String, Row>,
    notes: &'a [Note],
}

struct Row {
    is_test: bool,
    /// What it held, or else its sampled peak.
    bytes: usize,
    is_held: bool,
    kept: usize,
    kept_at: Option<String>,
    stopped: bool,
    rerun: bool,
    skipped: bool,
    reason: Option<String>,
    /// A test that was stopped passes if only rustdoc knows that it is meant to panic.
    is_failed_doc_test: bool,
}

impl Row {
    fn of(record: &Record<'_>) -> Self {
        let kept_at = by_place(&record.kept_stacks)
            .first()
            .and_then(|line| line.top().map(ToString::to_string));
        Self {
            is_test: !record.test.is_empty()
                || record.duration_ms.is_some()
                || record.needs_bytes.is_some(),
            bytes: record.held_bytes.or(record.sampled_bytes).unwrap_or(0) as usize,
            is_held: record.held_bytes.is_some(),
            kept: record.kept_bytes.unwrap_or(0) as usize,
            kept_at,
            stopped: record.stopped,
            rerun: record.rerun,
            skipped: record.outcome == Some(Outcome::Skipped),
            reason: record
                .reason
                .as_deref()
                .and_then(|reason| reason.lines().next())
                .map(|reason| match record.outcome {
                    Some(Outcome::Passed) => format!("passed (first attempt: {reason})"),
                    _ => reason.into(),
                }),
            is_failed_doc_test: record.outcome == Some(Outcome::Failed)
                && record.binary == DOC_TESTS,
        }
    }
}

impl<'a> Summary<'a> {
    pub fn read(run: &Run, notes: &'a [Note]) -> Self {
        let mut rows = IndexMap::new();
        run.for_each_record(|record| {
            if record.event == Event::End {
                let mut name = name(&record);
                // Doc tests that have their own `main` share a name, as do repeated cases.
                if record.attempt.is_none() && rows.contains_key(&name) {
                    name += &format!(" #{}", rows.len() + 1);
                }
                rows.insert(name, Row::of(&record));
            }
        });
        Self { rows, notes }
    }

    pub fn tests(&self) -> usize {
        self.rows.values().filter(|row| row.is_test).count()
    }

    pub fn has_stopped(&self) -> bool {
        self.rows.values().any(|row| row.stopped)
    }

    pub fn failed_a_doc_test(&self) -> bool {
        self.rows.values().any(|row| row.is_failed_doc_test)
    }

    pub fn print(&self) {
        let (tests, mut body) = (self.tests(), String::new());
        if tests == 0 {
            return;
        }
        let mut head = format!(
            "hostalloc: {tests} test{} watched",
            if tests == 1 { "" } else { "s" }
        );
        for (name, row) in self.largest(|row| row.bytes, SMALL_BYTES) {
            let figure = if row.is_held { "held" } else { "peak" };
            let _ = writeln!(body, "  {figure} {:>9}  {name}", Bytes(row.bytes));
        }
        let has_piled_up = self
            .notes
            .iter()
            .any(|note| matches!(note, Note::PiledUp { .. }));
        for (name, row) in self.largest(|row| row.kept, if has_piled_up { 1 } else { SMALL_BYTES })
        {
            let place = row
                .kept_at
                .as_deref()
                .map(|place| format!(", at {}", Printable(place)));
            let _ = writeln!(
                body,
                "  kept {:>9}  {name}{}",
                Bytes(row.kept),
                place.unwrap_or_default()
            );
        }
        type IsOfKind = fn(&Row) -> bool;
        let kinds: [(&str, IsOfKind); 3] = [
            ("stopped", |row| row.stopped),
            ("run again", |row| row.rerun && !row.stopped),
            ("skipped", |row| row.skipped),
        ];
        for (label, is_of_kind) in kinds {
            let rows: Vec<_> = self
                .rows
                .iter()
                .filter(|(_, row)| is_of_kind(row))
                .collect();
            if !rows.is_empty() {
                let _ = write!(head, ", {} {label}", rows.len());
            }
            for (name, row) in rows.iter().take(EACH_KIND_SHOWN) {
                let reason = row
                    .reason
                    .as_deref()
                    .map(|reason| format!(": {}", Printable(reason)));
                let _ = writeln!(body, "  {label:<14}  {name}{}", reason.unwrap_or_default());
            }
            if let more @ 1.. = rows.len().saturating_sub(EACH_KIND_SHOWN) {
                let _ = writeln!(body, "  {label:<14}  and {more} more");
            }
        }
        let mut lines: Vec<_> = self.notes.iter().filter_map(line_about).collect();
        lines.dedup();
        let _ = write!(io::stderr(), "{head}\n{body}{}", lines.concat());
    }

    fn largest(&self, figure: fn(&Row) -> usize, least: usize) -> Vec<(&String, &Row)> {
        let mut rows: Vec<_> = self
            .rows
            .iter()
            .filter(|(_, row)| figure(row) >= least)
            .collect();
        rows.sort_by_key(|(_, row)| Reverse(figure(row)));
        rows.truncate(LARGEST_SHOWN);
        rows
    }
}

fn line_about(note: &Note) -> Option<String> {
    Some(match note {
        Note::Matched { .. }
        | Note::Launched { .. }
        | Note::Outlived { .. }
        | Note::Remains { .. }
        | Note::Killed { .. } => return None,
        Note::Crowded { binary, threads } => format!(
            "  The tests of {} did not fit side by side, so they went on {threads} at a time.\n",
            binary_name(&binary.package, &binary.binary)
        ),
        Note::FailedApart { binary } => format!(
            "  The tests of {} ran in several processes. One that needs another's set-up can fail for that.\n",
            binary_name(&binary.package, &binary.binary)
        ),
        Note::PiledUp { binary } => format!(
            "  Memory piled up in {}, so its tests went on in a fresh process.\n",
            binary_name(&binary.package, &binary.binary)
        ),
    })
}

/// With its package, in nextest's manner.
pub fn binary_name(package: &str, binary: &str) -> String {
    match package.is_empty() || package.replace('-', "_") == binary.replace('-', "_") {
        true => Printable(binary).to_string(),
        false => format!("{}::{}", Printable(package), Printable(binary)),
    }
}

fn name(record: &Record<'_>) -> String {
    let mut binary = binary_name(&record.package, &record.binary);
    binary.extend(record.kind.iter().map(|kind| format!(", {kind}")));
    match record.test.is_empty() {
        true => format!("{binary} (the whole binary)"),
        false => format!("{} ({binary})", Printable(&record.test)),
    }
}
