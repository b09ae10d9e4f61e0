//! What a test's row opens to: its lines, and its memory over time.

use std::io::{self, Write};

use super::chart::{Chart, Plot};
use super::{key, segment, text};
use crate::report::lines::{self, LineTotal};
use crate::report::peak::Source;
use crate::report::runs::{Explanation, Runs};
use crate::report::sections::{outside_bytes, outside_words};
use crate::report::words::size;

const MAX_LINES: usize = 5;
/// A line that holds less than this part of the whole is left out.
const FAINTEST_LINE: u64 = 100;

pub fn write(out: &mut dyn Write, runs: &Runs) -> io::Result<()> {
    write!(out, r#"<div class="explanation"><ol>"#)?;
    let whole = runs.hunger_bytes().unwrap_or(0);
    let mut item = |label: &str, part: &str, bytes: u64, words: &str| {
        let share = segment(part, (bytes as f64 / whole.max(1) as f64).min(1.0));
        write!(
            out,
            r#"<li><span class="figure">{label} {}</span><span class="bar">{share}</span><span class="text">{words}</span>"#,
            size(bytes),
        )
    };
    // A refused request can be any size, and must not hide what was there before it.
    let faintest = runs.taken_bytes() / FAINTEST_LINE;
    let part = if runs.peak_is(Source::Counted) {
        "heap"
    } else {
        "sampled"
    };
    let held_lines = lines::of(runs.stacks()).into_iter().take(MAX_LINES);
    for line in held_lines.filter(|line| line.bytes >= faintest) {
        item("about", part, line.bytes, &with_caller(&line))?;
    }
    for line in lines::of(runs.refused()) {
        item("refused", "refused", line.bytes, &with_caller(&line))?;
    }
    if let Some(bytes) = outside_bytes(runs) {
        item("about", "held", bytes, outside_words(runs))?;
    }
    let kept_lines = runs.kept_lines().into_iter().take(MAX_LINES);
    for line in kept_lines.filter(|line| line.bytes >= faintest) {
        item("kept", "sampled", line.bytes, &with_caller(&line))?;
    }
    write!(out, "</ol>")?;
    if let Some(chart) = runs.explanation.as_deref().and_then(chart) {
        let label = |part| if part == "held" { "Held" } else { "Heap" };
        let legend: String = (chart
            .plots
            .iter()
            .map(|plot| key(plot.part, label(plot.part))))
        .collect();
        write!(out, "<div>{legend}{chart}</div>")?;
    }
    write!(out, "</div>")
}

fn with_caller(line: &LineTotal) -> String {
    let caller =
        (line.caller()).map(|caller| format!("<small>called from {}</small>", text(&caller)));
    text(&line.to_string()) + &caller.unwrap_or_default()
}

fn chart(explanation: &Explanation) -> Option<Chart<'_>> {
    let plots = [
        Plot {
            part: "held",
            series: &explanation.held_over_time,
        },
        Plot {
            part: "heap",
            series: &explanation.heap_over_time,
        },
    ];
    let plots: Vec<_> = (plots.into_iter().filter(|plot| !plot.series.is_empty())).collect();
    (!plots.is_empty()).then(|| Chart {
        plots,
        duration_ms: explanation.duration_ms.unwrap_or(0),
        bound: explanation.limit_bytes.map(|bytes| ("limit", bytes)),
    })
}
