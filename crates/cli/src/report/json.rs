//! The JSON report. Each test is on a line of its own, so a baseline kept in git diffs well.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::baseline::{Comparison, Growth};
use super::ranking::{Key, Ranking, Row, Verdict};

/// Raised only when an older reader would misread a report. New fields keep the version.
pub const VERSION: u32 = 1;

#[derive(Serialize)]
struct Name<'a> {
    package: &'a str,
    binary: &'a str,
    test: &'a str,
}

#[derive(Serialize)]
struct Entry<'a> {
    #[serde(flatten)]
    name: Name<'a>,
    outcome: Verdict,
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
}

#[derive(Serialize)]
struct Grown<'a> {
    #[serde(flatten)]
    name: Name<'a>,
    baseline_peak_bytes: u64,
    peak_bytes: u64,
}

pub fn write(
    out: &mut dyn Write,
    ranking: &Ranking,
    comparison: Option<&Comparison>,
) -> io::Result<()> {
    let count = |verdict: Verdict| (verdict.word(), ranking.tests_with(verdict).count());
    let mut summary = BTreeMap::from(Verdict::ALL.map(count));
    summary.extend([
        ("tests", ranking.tests.len()),
        ("unreadable", ranking.unreadable),
    ]);
    summary.extend(comparison.map(|comparison| ("compared", comparison.compared)));

    write!(out, "{{\n  \"version\": {VERSION},\n  \"summary\": ")?;
    serde_json::to_writer(&mut *out, &summary)?;
    if let Some(comparison) = comparison {
        list(out, "grown", comparison.grown.iter().map(grown))?;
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

fn name(key: &Key) -> Name<'_> {
    Name {
        package: &key.binary.package,
        binary: &key.binary.name,
        test: &key.test,
    }
}

fn entry((key, runs): &Row) -> Entry<'_> {
    Entry {
        name: name(key),
        outcome: runs.verdict(),
        reason: runs.reason.as_deref(),
        runs: runs.count(),
        peak_bytes: runs.peak_bytes(),
        peak_heap_bytes: runs.peak_heap_bytes,
        peak_pinned_bytes: runs.peak_pinned_bytes,
        resident_bytes: Some(runs.resident_bytes).filter(|&bytes| bytes > 0),
        allocations: runs.allocations,
        leaked_bytes: runs.leaked_bytes,
        waited_ms: runs.waited_ms,
        suggested_needs: runs.suggested_needs(),
    }
}

fn grown<'a>(growth: &Growth<'a>) -> Grown<'a> {
    Grown {
        name: name(growth.key),
        baseline_peak_bytes: growth.before,
        peak_bytes: growth.now,
    }
}
