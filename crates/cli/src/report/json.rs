//! The JSON report. Each test is on a line of its own, so a baseline kept in git diffs well.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Not;

use serde::Serialize;

use super::gate::{Figure, Findings, Growth};
use super::lines::LineTotal;
use super::peak::Source;
use super::ranking::{Ranking, Row, RowKey};
use super::runs::{RowOutcome, Setup};

/// Raised only when an older reader would misread a report. New fields keep the version.
pub const VERSION: u32 = 1;
/// For each test. The records have the whole stacks.
const MAX_LINES: usize = 10;

#[derive(Serialize)]
struct Name<'a> {
    package: &'a str,
    binary: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<&'a str>,
    test: &'a str,
}

#[derive(Serialize)]
struct Entry<'a> {
    #[serde(flatten)]
    name: Name<'a>,
    outcome: RowOutcome,
    reason: Option<&'a str>,
    runs: u32,
    peak_bytes: Option<u64>,
    peak_heap_bytes: u64,
    peak_pinned_bytes: u64,
    resident_bytes: Option<u64>,
    allocations: u64,
    leaked_bytes: u64,
    waited_ms: u64,
    suggested_needs: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    held_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Not::not")]
    peak_is_held: bool,
    #[serde(skip_serializing_if = "Not::not")]
    peak_is_sampled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    sampled_bytes: Option<u64>,
    /// Only if the peak is another figure.
    #[serde(skip_serializing_if = "Option::is_none")]
    counted_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kept_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unmeasured: Option<&'a str>,
    #[serde(skip_serializing_if = "Not::not")]
    shared_process: bool,
    #[serde(skip_serializing_if = "Not::not")]
    cut_short: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    wanted_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    needs_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    setup: Option<&'a Setup>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lines: Vec<LineTotal>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kept_lines: Vec<LineTotal>,
}

#[derive(Serialize)]
struct Grown<'a> {
    #[serde(flatten)]
    name: Name<'a>,
    baseline_peak_bytes: u64,
    peak_bytes: u64,
    #[serde(flatten)]
    other: Option<OtherFigure>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    causes: &'a [String],
}

/// What grew, if not the counted bytes.
#[derive(Serialize)]
struct OtherFigure {
    figure: Figure,
    before: u64,
    now: u64,
}

#[derive(Serialize)]
struct Doubt<'a> {
    #[serde(flatten)]
    name: Name<'a>,
    reason: &'a str,
}

pub fn write<'a>(
    out: &mut dyn Write,
    ranking: &Ranking,
    findings: Option<&'a Findings>,
) -> io::Result<()> {
    let count = |outcome: RowOutcome| (outcome.word(), ranking.tests_with(outcome).count());
    let mut summary = BTreeMap::from(RowOutcome::ALL.map(count));
    summary.extend([
        ("tests", ranking.tests.len()),
        ("unreadable", ranking.unreadable),
    ]);
    summary.extend(findings.map(|findings| ("compared", findings.compared)));

    writeln!(out, "{{\n  \"version\": {VERSION},")?;
    if let Some(findings) = findings {
        let word = if findings.has_passed() {
            "passed"
        } else {
            "failed"
        };
        writeln!(out, "  \"gate\": \"{word}\",")?;
    }
    write!(out, "  \"summary\": ")?;
    serde_json::to_writer(&mut *out, &summary)?;
    if let Some(findings) = findings {
        list(out, "grown", findings.grown.iter().map(grown))?;
        list(
            out,
            "newly_skipped",
            findings.new_skips.iter().map(|(key, _)| name(key)),
        )?;
        let doubt = |((key, _), reason): (&'a Row, &'a str)| Doubt {
            name: name(key),
            reason,
        };
        list(out, "not_compared", findings.each_doubt().map(doubt))?;
    }
    list(out, "tests", ranking.tests.iter().map(entry))?;
    list(out, "processes", ranking.processes.iter().map(entry))?;
    writeln!(out, "\n}}")
}

fn list(out: &mut dyn Write, field: &str, items: impl Iterator<Item: Serialize>) -> io::Result<()> {
    write!(out, ",\n  \"{field}\": [")?;
    let mut line = Vec::new();
    for (index, item) in items.enumerate() {
        line.clear();
        line.extend(if index == 0 { "\n    " } else { ",\n    " }.bytes());
        serde_json::to_writer(&mut line, &item)?;
        out.write_all(&line)?;
    }
    write!(out, "\n  ]")
}

fn name(key: &RowKey) -> Name<'_> {
    Name {
        package: &key.binary.package,
        binary: &key.binary.name,
        kind: key.binary.kind.as_deref(),
        test: &key.test,
    }
}

fn entry((key, runs): &Row) -> Entry<'_> {
    Entry {
        name: name(key),
        outcome: runs.outcome(),
        reason: runs.reason.as_deref(),
        runs: runs.count(),
        peak_bytes: runs.peak_bytes(),
        peak_heap_bytes: runs.peak_heap_bytes,
        peak_pinned_bytes: runs.peak_pinned_bytes,
        resident_bytes: runs.resident_bytes,
        allocations: runs.allocations,
        leaked_bytes: runs.leaked_bytes,
        waited_ms: runs.waited_ms,
        suggested_needs: runs.suggested_needs(),
        held_bytes: runs.held_bytes,
        peak_is_held: runs.peak_is(Source::Held),
        peak_is_sampled: runs.peak_is(Source::Sampled),
        sampled_bytes: runs.sampled_bytes,
        counted_bytes: runs
            .counted_bytes
            .filter(|_| !runs.peak_is(Source::Counted)),
        kept_bytes: Some(runs.kept_bytes).filter(|&bytes| bytes > 0),
        unmeasured: runs.unmeasured.as_deref().map(String::as_str),
        shared_process: runs.shared_process,
        cut_short: runs.is_cut_short(),
        wanted_bytes: runs.wanted_bytes,
        needs_bytes: runs.needs_bytes,
        setup: Some(&*runs.setup).filter(|&setup| !setup.is_unknown()),
        lines: runs.lines().into_iter().take(MAX_LINES).collect(),
        kept_lines: runs.kept_lines().into_iter().take(MAX_LINES).collect(),
    }
}

fn grown<'a>(growth: &'a Growth) -> Grown<'a> {
    let (key, runs) = growth.row;
    Grown {
        name: name(key),
        baseline_peak_bytes: growth.baseline_peak_bytes,
        peak_bytes: runs.demand_bytes().max(runs.peak_bytes()).unwrap_or(0),
        other: (growth.figure != Figure::Counted).then_some(OtherFigure {
            figure: growth.figure,
            before: growth.before,
            now: growth.now,
        }),
        causes: &growth.causes,
    }
}
