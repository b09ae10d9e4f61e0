//! What a report for people says.

use std::time::Duration;

use super::gate::{Findings, Growth};
use super::page::{Bar, Cell, Layout, Page, Section};
use super::ranking::{Ranking, Row, RowKey};
use super::runs::{RowOutcome, Runs};
use super::words::{plural, shown, size};

/// Lists other than the ranking end here.
const MAX_LISTED: usize = 1000;
/// Less than this outside the heap is only what any process takes.
const NOTABLE_OUTSIDE_BYTES: u64 = 8 << 20;

pub fn page<'a>(ranking: &'a Ranking, findings: Option<&Findings<'a>>, top: usize) -> Page<'a> {
    let died = |(_, runs): &&Row| runs.outcome() == RowOutcome::Unfinished;
    let unfinished = ranking.tests.iter().chain(&ranking.processes).filter(died);
    let none = Findings::default();
    let findings = findings.unwrap_or(&none);
    let sections = [
        grown(&findings.grown),
        listed("Newly skipped", findings.new_skips.iter().copied()),
        listed("Unfinished: killed, crashed or still running", unfinished),
        ranked("Hungriest tests", &ranking.tests, top),
        listed("Failed", ranking.tests_with(RowOutcome::Failed)),
        listed("Skipped", ranking.tests_with(RowOutcome::Skipped)),
        ranked("Whole processes", &ranking.processes, top),
        doubted(findings),
    ];
    Page {
        summary: summary(ranking),
        sections: (sections.into_iter().filter(|part| !part.rows.is_empty())).collect(),
    }
}

fn summary(ranking: &Ranking) -> String {
    let counts = RowOutcome::ALL.into_iter().filter_map(|outcome| {
        let count = ranking.tests_with(outcome).count();
        (count > 0 || outcome == RowOutcome::Skipped).then(|| format!("{count} {}", outcome.word()))
    });
    let mut summary = match ranking.tests.len() {
        0 => "No records of single tests: `cargo hostalloc test` writes them.".into(),
        tests => format!(
            "{}: {}.",
            plural(tests, "test"),
            counts.collect::<Vec<_>>().join(", ")
        ),
    };
    if ranking.unreadable > 0 {
        let unreadable = ranking.unreadable;
        summary += &format!(" Lines or files that could not be read: {unreadable}.");
    }
    if ranking.tests.iter().any(|(_, runs)| runs.peak_is_held()) {
        summary +=
            " Where the allocator is not installed, a peak is what the test held and has no lines.";
    }
    summary
}

fn ranked<'a>(title: &str, rows: &'a [Row], top: usize) -> Section<'a> {
    let measured =
        (rows.iter().map(|row| (row, &row.1))).take_while(|(_, runs)| runs.peak_bytes().is_some());
    // A refused request can be any size, and would dwarf every other bar.
    let taken = |(_, runs): (_, &Runs)| runs.counted_bytes.max(runs.held_bytes);
    let longest = measured.clone().filter_map(taken).max().unwrap_or(0).max(1);
    let unless_zero = |value: u64, show: fn(u64) -> String| match value {
        0 => Cell::Figure(String::new()),
        _ => Cell::Figure(show(value)),
    };
    let resident = |runs: &Runs| runs.resident_bytes.filter(|_| runs.held_bytes.is_none());
    let wait = |ms| format!("{:.1?}", Duration::from_millis(ms));
    let needs = |runs: &Runs| runs.suggested_needs().unwrap_or_default();
    let columns: &[Layout<(&Row, &Runs)>] = &[
        ("Binary", &|((key, _), _)| binary(key)),
        ("Test", &|((key, _), _)| Cell::Text(shown(&key.test))),
        ("Peak", &|(_, runs)| Cell::Figure(peak(runs))),
        ("", &|(_, runs)| Cell::Bar(bar(runs, longest))),
        ("Pinned", &|(_, runs)| {
            unless_zero(runs.peak_pinned_bytes, size)
        }),
        ("Held", &|(_, runs)| Cell::Figure(held(runs))),
        ("Resident", &|(_, runs)| {
            unless_zero(resident(runs).unwrap_or(0), size)
        }),
        ("Allocations", &|(_, runs)| {
            unless_zero(runs.allocations, |n| n.to_string())
        }),
        ("Leaked", &|(_, runs)| unless_zero(runs.leaked_bytes, size)),
        ("Waited", &|(_, runs)| unless_zero(runs.waited_ms, wait)),
        ("Suggested needs", &|(_, runs)| Cell::Figure(needs(runs))),
        ("Outcome", &|(_, runs)| Cell::Outcome(runs.outcome())),
        ("Top line", &|(_, runs)| Cell::Text(top_line(runs))),
    ];
    Section::new(title, measured, top, columns)
}

fn peak(runs: &Runs) -> String {
    at_least(runs.is_cut_short(), size(runs.peak_bytes().unwrap_or(0)))
}

fn held(runs: &Runs) -> String {
    let held = (runs.counted_bytes.and(runs.held_bytes)).filter(|&bytes| bytes > 0);
    held.map_or_else(String::new, |bytes| at_least(runs.stopped, size(bytes)))
}

fn at_least(is_lower_bound: bool, figure: String) -> String {
    if is_lower_bound {
        format!("≥ {figure}")
    } else {
        figure
    }
}

fn bar(runs: &Runs, longest: u64) -> Bar {
    let counted = runs.counted_bytes.unwrap_or(0);
    let held = counted.max(runs.held_bytes.unwrap_or(0));
    let wanted = held.max(runs.wanted_bytes.unwrap_or(0)).min(longest);
    let pinned = runs.peak_pinned_bytes;
    let parts = [counted - pinned, pinned, held - counted, wanted - held];
    Bar(parts.map(|bytes| bytes as f64 / longest as f64))
}

/// What the test held beyond its counted bytes, if that is worth a mention.
pub fn outside_bytes(runs: &Runs) -> Option<u64> {
    let outside = runs.held_bytes?.saturating_sub(runs.counted_bytes?);
    (outside >= NOTABLE_OUTSIDE_BYTES).then_some(outside)
}

fn top_line(runs: &Runs) -> String {
    match outside_bytes(runs) > runs.peak_bytes() {
        true => "(outside the Rust heap)".into(),
        false => runs
            .lines()
            .first()
            .map(ToString::to_string)
            .unwrap_or_default(),
    }
}

fn listed<'a>(title: &str, rows: impl Iterator<Item = &'a Row> + Clone) -> Section<'a> {
    with_reasons(title, rows.map(|row| (row, row.1.short_reason())))
}

fn doubted<'a>(findings: &Findings<'a>) -> Section<'a> {
    let rows = findings
        .each_doubt()
        .map(|(row, reason)| (row, reason.into()));
    with_reasons("Not compared in full", rows)
}

fn with_reasons<'a>(
    title: &str,
    rows: impl Iterator<Item = (&'a Row, String)> + Clone,
) -> Section<'a> {
    let columns: &[Layout<(&Row, String)>] = &[
        ("Binary", &|((key, _), _)| binary(key)),
        ("Test", &|((key, _), _)| test(key)),
        ("Reason", &|(_, reason)| Cell::Text(reason)),
    ];
    Section::new(title, rows, MAX_LISTED, columns)
}

fn grown<'a>(grown: &[Growth<'a>]) -> Section<'a> {
    let figure = |growth: &Growth, sign: &str, value| {
        Cell::Figure(format!("{sign}{}", growth.figure.show(value)))
    };
    let bound = |growth: &Growth| if growth.is_lower_bound() { "≥ " } else { "" };
    let cause = |growth: &Growth| growth.causes.first().cloned().unwrap_or_default();
    let columns: &[Layout<(&Row, &Growth)>] = &[
        ("Binary", &|((key, _), _)| binary(key)),
        ("Test", &|((key, _), _)| test(key)),
        ("Figure", &|(_, growth)| {
            Cell::Figure(growth.figure.noun().into())
        }),
        ("Baseline", &|(_, growth)| figure(growth, "", growth.before)),
        ("Now", &|(_, growth)| {
            figure(growth, bound(growth), growth.now)
        }),
        ("Growth", &|(_, growth)| {
            figure(growth, "+", growth.amount())
        }),
        ("Where", &|(_, growth)| Cell::Text(cause(growth))),
    ];
    let rows = grown.iter().map(|growth| (growth.row, growth));
    Section::new("Grown past the tolerance", rows, MAX_LISTED, columns)
}

fn binary(key: &RowKey) -> Cell {
    Cell::Text(shown(&key.binary.to_string()))
}

fn test(key: &RowKey) -> Cell {
    Cell::Text(match &*key.test {
        "" => "(the whole process)".into(),
        test => shown(test),
    })
}
