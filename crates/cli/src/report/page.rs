//! What a report for people says. The table, Markdown and HTML formats only draw it.

use std::time::Duration;

use hostalloc::__private::Bytes;
use hostalloc::__private::budget::labels::Printable;

use super::baseline::{Comparison, Growth};
use super::ranking::{Key, Ranking, Row, Runs, Verdict};

/// Lists other than the ranking end here, so that a report still fits in a CI job's summary.
const MAX_LISTED: usize = 1000;
/// Of a name or a reason. JSON has the whole text.
const MAX_SHOWN_CHARS: usize = 300;

pub struct Page {
    pub summary: String,
    pub sections: Vec<Section>,
}

pub struct Section {
    pub title: String,
    pub columns: Vec<Column>,
    pub rows: usize,
    /// Says how many rows were left out, if any were.
    pub footnote: Option<String>,
}

pub struct Column {
    pub heading: &'static str,
    pub cells: Vec<Cell>,
}

pub enum Cell {
    /// Our own words for a quantity, or nothing.
    Figure(String),
    /// Someone else's words, on one printable line. Each format must escape them.
    Text(String),
    Verdict(Verdict),
    Bar(Bar),
}

/// Lengths as fractions of the longest bar.
pub struct Bar {
    pub heap: f64,
    pub pinned: f64,
}

impl Column {
    pub fn holds_figures(&self) -> bool {
        matches!(self.cells.first(), Some(Cell::Figure(_)))
    }

    pub fn holds_text(&self) -> bool {
        matches!(self.cells.first(), Some(Cell::Text(_)))
    }
}

impl Bar {
    /// The bar in block characters, `width` of them at most.
    pub fn blocks(&self, width: usize) -> String {
        let length = |fraction: f64| (fraction * width as f64).round() as usize;
        let (heap, whole) = (length(self.heap), length(self.heap + self.pinned));
        match whole {
            0 => "▏".into(),
            _ => "█".repeat(heap) + &"▒".repeat(whole - heap),
        }
    }
}

impl Page {
    pub fn new(ranking: &Ranking, comparison: Option<&Comparison>, top: usize) -> Self {
        let died = |(_, runs): &&Row| runs.verdict() == Verdict::Unfinished;
        let unfinished = ranking.tests.iter().chain(&ranking.processes).filter(died);
        let sections = [
            grown(comparison.map_or(&[], |comparison| &comparison.grown)),
            listed("Unfinished: killed, crashed or still running", unfinished),
            ranked("Hungriest tests", &ranking.tests, top),
            listed("Failed", ranking.tests_with(Verdict::Failed)),
            listed("Skipped", ranking.tests_with(Verdict::Skipped)),
            ranked("Whole processes", &ranking.processes, top),
        ];
        Self {
            summary: summary(ranking),
            sections: sections.into_iter().filter(|part| part.rows > 0).collect(),
        }
    }
}

fn summary(ranking: &Ranking) -> String {
    let mut summary = match ranking.tests.len() {
        0 => return "No records of single tests: use nextest or #[hostalloc::test].".into(),
        1 => "1 test".to_string(),
        tests => format!("{tests} tests"),
    };
    let counts = Verdict::ALL.into_iter().filter_map(|verdict| {
        let count = ranking.tests_with(verdict).count();
        (count > 0 || verdict == Verdict::Skipped).then(|| format!("{count} {}", verdict.word()))
    });
    summary += &format!(": {}.", counts.collect::<Vec<_>>().join(", "));
    if ranking.unreadable > 0 {
        summary += &format!(
            " Lines or files that could not be read: {}.",
            ranking.unreadable
        );
    }
    summary
}

fn ranked(title: &str, rows: &[Row], top: usize) -> Section {
    let measured = rows
        .iter()
        .take_while(|(_, runs)| runs.peak_bytes().is_some());
    let peak = |runs: &Runs| runs.peak_bytes().unwrap_or(0);
    let longest = rows.first().map_or(0, |(_, runs)| peak(runs)).max(1) as f64;
    let bar = |runs: &Runs| Bar {
        heap: (peak(runs) - runs.peak_pinned_bytes) as f64 / longest,
        pinned: runs.peak_pinned_bytes as f64 / longest,
    };
    let unless_zero = |value: u64, show: fn(u64) -> String| match value {
        0 => Cell::Figure(String::new()),
        _ => Cell::Figure(show(value)),
    };
    let wait = |ms| format!("{:.1?}", Duration::from_millis(ms));
    let needs = |runs: &Runs| runs.suggested_needs().unwrap_or_default();
    let columns: &[Layout<&Row>] = &[
        ("Binary", &|(key, _)| binary(key)),
        ("Test", &|(key, _)| text(&key.test)),
        ("Peak", &|(_, runs)| Cell::Figure(size(peak(runs)))),
        ("", &|(_, runs)| Cell::Bar(bar(runs))),
        ("Pinned", &|(_, runs)| {
            unless_zero(runs.peak_pinned_bytes, size)
        }),
        ("Resident", &|(_, runs)| {
            unless_zero(runs.resident_bytes, size)
        }),
        ("Allocations", &|(_, runs)| {
            unless_zero(runs.allocations, |n| n.to_string())
        }),
        ("Leaked", &|(_, runs)| unless_zero(runs.leaked_bytes, size)),
        ("Waited", &|(_, runs)| unless_zero(runs.waited_ms, wait)),
        ("Suggested needs", &|(_, runs)| Cell::Figure(needs(runs))),
        ("Outcome", &|(_, runs)| Cell::Verdict(runs.verdict())),
    ];
    section(title, measured, top, columns)
}

fn listed<'a>(title: &str, rows: impl Iterator<Item = &'a Row> + Clone) -> Section {
    let first_line = |runs: &Runs| {
        let reason = runs.reason.as_deref().unwrap_or_default();
        text(reason.trim().lines().next().unwrap_or_default())
    };
    let columns: &[Layout<&Row>] = &[
        ("Binary", &|(key, _)| binary(key)),
        ("Test", &|(key, _)| match &*key.test {
            "" => text("(the whole process)"),
            test => text(test),
        }),
        ("Reason", &|(_, runs)| first_line(runs)),
    ];
    section(title, rows, MAX_LISTED, columns)
}

fn grown(grown: &[Growth]) -> Section {
    let change = |growth: &Growth| format!("+{}", size(growth.now - growth.before));
    let columns: &[Layout<&Growth>] = &[
        ("Binary", &|growth| binary(growth.key)),
        ("Test", &|growth| text(&growth.key.test)),
        ("Baseline", &|growth| Cell::Figure(size(growth.before))),
        ("Peak", &|growth| Cell::Figure(size(growth.now))),
        ("Growth", &|growth| Cell::Figure(change(growth))),
    ];
    section(
        "Grown past the tolerance",
        grown.iter(),
        MAX_LISTED,
        columns,
    )
}

/// A column's heading, and how to fill its cell from a row.
type Layout<'a, Item> = (&'static str, &'a dyn Fn(Item) -> Cell);

/// Lays out the first `most` items. Columns with nothing in them are left out.
fn section<Item>(
    title: &str,
    items: impl Iterator<Item = Item> + Clone,
    most: usize,
    layout: &[Layout<Item>],
) -> Section {
    let total = items.clone().count();
    let is_blank =
        |cell: &Cell| matches!(cell, Cell::Figure(words) | Cell::Text(words) if words.is_empty());
    let columns = layout.iter().map(|&(heading, cell)| Column {
        heading,
        cells: items.clone().take(most).map(cell).collect(),
    });
    Section {
        title: format!("{title} ({total})"),
        columns: columns
            .filter(|column| !column.cells.iter().all(is_blank))
            .collect(),
        rows: total.min(most),
        footnote: (total > most)
            .then(|| format!("And {} more, which the JSON report lists.", total - most)),
    }
}

fn binary(key: &Key) -> Cell {
    text(&key.binary.to_string())
}

fn text(words: &str) -> Cell {
    Cell::Text(match words.char_indices().nth(MAX_SHOWN_CHARS) {
        Some((cut, _)) => format!("{}…", Printable(&words[..cut])),
        None => Printable(words).to_string(),
    })
}

pub fn size(bytes: u64) -> String {
    Bytes(bytes.try_into().unwrap_or(usize::MAX)).to_string()
}
