//! What a report for people says.

use std::cmp::Reverse;
use std::time::Duration;

use super::gate::{Findings, Growth};
use super::page::{Bar, Cell, Layout, Page, Section};
use super::peak::{SMALL_BYTES, Source};
use super::ranking::{Ranking, Row, RowKey};
use super::runs::{RowOutcome, Runs};
use super::words::{plural, shown, size};

/// Lists other than the ranking end here.
const MAX_LISTED: usize = 1000;
/// For each test that kept memory.
const MAX_KEPT_LINES: usize = 3;
/// Less than this outside the heap is only what any process takes.
const NOTABLE_OUTSIDE_BYTES: u64 = 8 << 20;

pub fn page<'a>(ranking: &'a Ranking, findings: Option<&Findings<'a>>, top: usize) -> Page<'a> {
    let died = |(_, runs): &&Row| runs.outcome() == RowOutcome::Unfinished;
    let unfinished = ranking.tests.iter().chain(&ranking.processes).filter(died);
    let gate_failure = findings.and_then(Findings::failure);
    let none = Findings::default();
    let findings = findings.unwrap_or(&none);
    let sections = [
        grown(&findings.grown),
        listed("Newly skipped", findings.new_skips.iter().copied()),
        listed("Unfinished: killed, crashed or still running", unfinished),
        ranked("Hungriest tests", &ranking.tests, top),
        kept(&ranking.tests, top),
        unmeasured(&ranking.tests),
        listed("Failed", ranking.tests_with(RowOutcome::Failed)),
        listed("Skipped", ranking.tests_with(RowOutcome::Skipped)),
        ranked("Whole processes", &ranking.processes, top),
        doubted(findings),
    ];
    Page {
        gate_failure,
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
    summary
}

fn ranked<'a>(title: &str, rows: &'a [Row], top: usize) -> Section<'a> {
    let measured =
        (rows.iter().map(|row| (row, &*row.1))).take_while(|(_, runs)| runs.peak_bytes().is_some());
    // A refused request can be any size, and would dwarf every other bar.
    let taken = measured.clone().map(|(_, runs)| match runs.counted_bytes {
        Some(_) => runs.taken_bytes(),
        // A figure that only reads as small must not fill the width.
        None => runs.taken_bytes().max(SMALL_BYTES),
    });
    let longest = taken.max().unwrap_or(0).max(1);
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

fn kept(tests: &[Row], top: usize) -> Section<'_> {
    let mut keepers = Vec::from_iter(
        tests
            .iter()
            .filter(|(_, runs)| runs.kept_bytes >= SMALL_BYTES),
    );
    keepers.sort_by_key(|(_, runs)| Reverse(runs.kept_bytes));
    let lines = |runs: &Runs| {
        let lines = runs.kept_lines().into_iter().take(MAX_KEPT_LINES);
        let notable = lines.filter(|line| line.bytes >= runs.kept_bytes / 10);
        Vec::from_iter(notable.map(|line| format!("{} at {line}", size(line.bytes)))).join("; ")
    };
    let columns: &[Layout<(&Row, &Runs)>] = &[
        ("Binary", &|((key, _), _)| binary(key)),
        ("Test", &|((key, _), _)| test(key)),
        ("Kept", &|(_, runs)| {
            Cell::Figure(format!("~{}", size(runs.kept_bytes)))
        }),
        ("Lines", &|(_, runs)| Cell::Text(lines(runs))),
    ];
    let rows = keepers.iter().map(|&row| (row, &*row.1));
    Section::new("Tests that kept the most", rows, top, columns)
}

fn unmeasured(tests: &[Row]) -> Section<'_> {
    let rows = tests.iter().filter_map(|row| {
        let reason = row.1.unmeasured.as_ref()?;
        row.1.peak_bytes().is_none().then(|| (row, shown(reason)))
    });
    with_reasons("Tests with no peak of their own", rows)
}

fn peak(runs: &Runs) -> String {
    let bytes = runs.peak_bytes().unwrap_or(0);
    match (runs.is_cut_short(), runs.peak_is(Source::Sampled)) {
        (false, true) if bytes < SMALL_BYTES => "small".into(),
        (false, true) => format!("~{}", size(bytes)),
        (is_cut_short, _) => at_least(is_cut_short, size(bytes)),
    }
}

fn held(runs: &Runs) -> String {
    let held = (runs.held_bytes).filter(|&bytes| bytes > 0 && !runs.peak_is(Source::Held));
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
    let (counted, taken) = (runs.counted_bytes.unwrap_or(0), runs.taken_bytes());
    let sampled = runs.sampled_bytes.filter(|_| runs.peak_is(Source::Sampled));
    let sampled = sampled.unwrap_or(counted);
    let wanted = taken.max(runs.wanted_bytes.unwrap_or(0)).min(longest);
    let pinned = runs.peak_pinned_bytes;
    let parts = [
        counted - pinned,
        pinned,
        sampled - counted,
        taken - sampled,
        wanted - taken,
    ];
    Bar(parts.map(|bytes| bytes as f64 / longest as f64))
}

/// What the test held beyond the memory that has lines, if that is worth a mention.
pub fn outside_bytes(runs: &Runs) -> Option<u64> {
    let with_lines = runs.counted_bytes.max(runs.sampled_bytes)?;
    let outside = runs.held_bytes?.saturating_sub(with_lines);
    (outside >= NOTABLE_OUTSIDE_BYTES).then_some(outside)
}

/// Where that memory is, as far as that is known.
pub fn outside_words(runs: &Runs) -> &'static str {
    match runs.sampled_bytes {
        Some(_) => "outside the heap",
        None => "outside the counted heap",
    }
}

fn top_line(runs: &Runs) -> String {
    let with_lines = runs.demand_bytes().max(runs.sampled_bytes);
    match outside_bytes(runs) > with_lines {
        true => format!("({})", outside_words(runs)),
        false => (runs.lines().first().map(ToString::to_string)).unwrap_or_default(),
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
