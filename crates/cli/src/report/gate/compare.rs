//! Holds one test's figures against its baseline's, as far as they mean the same.

use hostalloc::__private::budget::labels::Printable;

use super::baseline::Earlier;
use super::findings::{Figure, Findings, Growth};
use super::{Check, Tolerance};
use crate::report::lines;
use crate::report::ranking::Row;
use crate::report::runs::{RowOutcome, Runs, Setup};

/// By how much the kernel's figures differ between runs of the same test: stacks, arenas and huge
/// pages are touched or not as threads happen to interleave.
const PAGE_NOISE_BYTES: u64 = 4 << 20;
/// The same for counted bytes, which include paths and variables.
const COUNT_NOISE_BYTES: u64 = 64 << 10;
/// A line is not blamed if it accounts for less than this part of a growth.
const FAINTEST_CAUSE: u64 = 20;

pub(super) struct Rules<'a> {
    pub tolerance: Tolerance,
    pub checks: &'a [Check],
    /// Whether held bytes are compared even where there are counted ones.
    pub held: bool,
}

impl Rules<'_> {
    pub fn judge<'a>(&self, earlier: Option<&Earlier>, row: &'a Row, findings: &mut Findings<'a>) {
        let (_, runs) = row;
        let is_skipped = runs.outcome() == RowOutcome::Skipped;
        let was_skipped = earlier.is_some_and(|earlier| earlier.outcome == RowOutcome::Skipped);
        if self.checks.contains(&Check::Skips) && is_skipped && !was_skipped {
            findings.new_skips.push(row);
        }
        let Some(earlier) = earlier else { return };
        // A test that failed may have stopped short of its peak.
        if earlier.peak_bytes.is_none() || earlier.outcome == RowOutcome::Failed {
            if runs.peak_bytes().is_some() {
                findings.doubt("not compared: no complete run in the baseline", row);
            }
            return;
        }
        if let Some(difference) = difference(&earlier.setup, &runs.setup) {
            return findings.doubt(format!("not compared: {difference}"), row);
        }

        let (mut compared, mut grown) = (false, Vec::<Growth>::new());
        for figure in self.figures(earlier, runs) {
            let (before, now) = match readings(figure, earlier, runs) {
                Ok(readings) => readings,
                Err(_) if runs.peak_bytes().is_none() => continue,
                Err(cause) => {
                    findings.doubt(format!("{} not compared: {cause}", figure.noun()), row);
                    continue;
                }
            };
            let (amount, allowed) = (
                now.saturating_sub(before),
                self.allowed(figure, before, runs),
            );
            // The kernel's figures include the counted bytes, and one growth is told once.
            let told = grown.last().filter(|_| figure != Figure::Allocations);
            let has_grown = amount > allowed
                && !told.is_some_and(|told| explains(told.amount(), amount))
                && !(figure == Figure::Held && baseline_missed_it(earlier, runs, allowed));
            match missing_threads(figure, earlier, runs, has_grown) {
                Some(side) => {
                    let noun = figure.noun();
                    let doubt = format!("{noun} not compared: threads are missing from {side}");
                    findings.doubt(doubt, row);
                }
                None if has_grown => grown.push(Growth {
                    row,
                    figure,
                    before,
                    now,
                    baseline_peak_bytes: earlier.peak_bytes.unwrap_or(0),
                    causes: causes(figure, earlier, runs, amount),
                }),
                None => compared = true,
            }
        }

        if grown.is_empty() && (runs.is_cut_short() || runs.peak_bytes().is_none()) {
            let end = match runs.outcome() {
                RowOutcome::Skipped => "skipped",
                RowOutcome::Unfinished => "unfinished",
                _ => "cut short",
            };
            return findings.doubt(format!("not compared: {end} in this run"), row);
        }
        if compared && earlier.setup.threads_missing && runs.setup.threads_missing {
            findings.doubt("compared without their other threads", row);
        }
        if !grown.is_empty() && earlier.setup.is_unknown() && !runs.setup.is_unknown() {
            let doubt =
                "compared with a baseline that names no runner or profile, and may miss threads";
            findings.doubt(doubt, row);
        }
        findings.compared += usize::from(compared || !grown.is_empty());
        findings.grown_tests += usize::from(!grown.is_empty());
        findings.grown.append(&mut grown);
    }

    fn figures(&self, earlier: &Earlier, runs: &Runs) -> impl Iterator<Item = Figure> {
        let has_held = earlier.held_bytes.or(runs.held_bytes).is_some();
        let has_resident = earlier.resident_bytes.and(runs.resident_bytes).is_some();
        let wants_resident = self.checks.contains(&Check::Resident);
        let wants_held = self.held || runs.stopped;
        let wanted = [
            (
                Figure::Counted,
                !earlier.peak_is_held || runs.counted_bytes.is_some(),
            ),
            (
                Figure::Held,
                (wants_held && has_held) || earlier.peak_is_held || runs.peak_is_held(),
            ),
            (
                Figure::Resident,
                wants_resident && (has_resident || !has_held),
            ),
            (
                Figure::Allocations,
                self.checks.contains(&Check::Allocations),
            ),
            (
                Figure::Needs,
                runs.outcome() == RowOutcome::Skipped && runs.peak_bytes().is_none(),
            ),
        ];
        (wanted.into_iter()).filter_map(|(figure, is_wanted)| is_wanted.then_some(figure))
    }

    fn allowed(&self, figure: Figure, before: u64, runs: &Runs) -> u64 {
        let tolerated = self.tolerance.allowed_bytes(before);
        match figure {
            Figure::Allocations => self.tolerance.allowed_count(before),
            // Nobody knows where it would have ended, so any real growth is too much.
            Figure::Counted if runs.is_cut_short() => tolerated.min(COUNT_NOISE_BYTES),
            Figure::Held | Figure::Resident if runs.is_cut_short() => PAGE_NOISE_BYTES,
            Figure::Counted => tolerated,
            Figure::Needs => 0,
            Figure::Held | Figure::Resident => tolerated.max(PAGE_NOISE_BYTES),
        }
    }
}

/// What keeps two runs from being compared at all. What one of them does not say is no difference.
fn difference(earlier: &Setup, now: &Setup) -> Option<String> {
    let pairs = [
        ("runner", &earlier.runner, &now.runner),
        ("profile", &earlier.profile, &now.profile),
    ];
    pairs.into_iter().find_map(|(what, earlier, now)| {
        let (earlier, now) = (Printable(earlier.as_deref()?), Printable(now.as_deref()?));
        (earlier.0 != now.0)
            .then(|| format!("the baseline's {what} was `{earlier}`, and this run's is `{now}`"))
    })
}

/// The figure before and now, or why there is no such pair.
fn readings(figure: Figure, earlier: &Earlier, runs: &Runs) -> Result<(u64, u64), &'static str> {
    const NO_ALLOCATOR: [&str; 2] = ["no allocator in the baseline", "no allocator in this run"];
    let (before, now, [not_before, not_now]) = match figure {
        Figure::Counted => (earlier.counted_bytes(), runs.demand_bytes(), NO_ALLOCATOR),
        Figure::Held => (
            earlier.held_bytes,
            runs.held_bytes,
            ["not watched in the baseline", "not watched in this run"],
        ),
        Figure::Resident => (
            earlier.resident_bytes,
            runs.resident_bytes,
            [
                "no process of its own in the baseline",
                "no process of its own in this run",
            ],
        ),
        Figure::Allocations if earlier.setup.is_unknown() != runs.setup.is_unknown() => {
            return Err("only one side counts resizes");
        }
        Figure::Allocations => (
            earlier.counted_bytes().and(earlier.allocations),
            runs.counted_bytes.map(|_| runs.allocations),
            NO_ALLOCATOR,
        ),
        Figure::Needs => (earlier.needs_bytes, runs.needs_bytes, ["not declared"; 2]),
    };
    let now = now.ok_or(not_now)?;
    Ok((before.ok_or(not_before)?, now))
}

/// The runner can miss a brief peak that a later run happens to see. The kernel's resident size
/// misses none, so if that is unchanged and had room for the peak, it was there all along.
fn baseline_missed_it(earlier: &Earlier, runs: &Runs, allowed: u64) -> bool {
    let Some((before, now)) = earlier.resident_bytes.zip(runs.resident_bytes) else {
        return false;
    };
    now.max(runs.held_bytes.unwrap_or(0)).saturating_sub(before) <= allowed
}

/// A figure without some threads is a lower bound. Names the side where that leaves the result open.
fn missing_threads(
    figure: Figure,
    earlier: &Earlier,
    runs: &Runs,
    has_grown: bool,
) -> Option<&'static str> {
    match (earlier.setup.threads_missing, runs.setup.threads_missing) {
        _ if !matches!(figure, Figure::Counted | Figure::Allocations) => None,
        (true, false) if has_grown => Some("the baseline"),
        (false, true) if !has_grown => Some("this run"),
        _ => None,
    }
}

/// Whether growth on the heap accounts for growth in pages, given what `malloc` adds to small blocks.
fn explains(counted_bytes: u64, page_bytes: u64) -> bool {
    counted_bytes >= page_bytes / 2
}

/// Where to look for the growth, the likeliest place first.
fn causes(figure: Figure, earlier: &Earlier, runs: &Runs, amount: u64) -> Vec<String> {
    let lines = runs.lines();
    let matters = |line: &&lines::LineTotal| line.bytes >= amount / FAINTEST_CAUSE;
    match (figure, earlier.counted_bytes(), runs.counted_bytes) {
        (Figure::Allocations | Figure::Needs, ..) => Vec::new(),
        (_, _, None) if runs.peak_is_held() => {
            vec!["with the hostalloc allocator installed, the lines that grew are named".into()]
        }
        (Figure::Held | Figure::Resident, Some(before), Some(now))
            if !explains(now.saturating_sub(before), amount) =>
        {
            vec!["outside the Rust heap: in C, a mapping or a child process".into()]
        }
        _ if earlier.lines.is_empty() => {
            let holds = |line: &lines::LineTotal| format!("{} at {line}", line.estimate());
            lines.iter().take(1).filter(matters).map(holds).collect()
        }
        _ => {
            let grew = |line: &lines::LineTotal| format!("{} more at {line}", line.estimate());
            let grown = lines::grown(&earlier.lines, &lines);
            grown.iter().filter(matters).map(grew).collect()
        }
    }
}
