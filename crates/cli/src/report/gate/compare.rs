//! Holds one test's figures against its baseline's, as far as they mean the same.

use hostalloc::__private::budget::labels::Printable;

use super::baseline::Earlier;
use super::findings::{Figure, Findings, Growth};
use super::fixtures::Fixtures;
use super::{Check, Tolerance};
use crate::report::lines::{self, LineTotal};
use crate::report::peak::noise_bytes;
use crate::report::ranking::Row;
use crate::report::runs::{RowOutcome, Runs, Setup};
use crate::report::words::shown;

/// By how much the kernel's figures differ between runs of the same test: stacks, arenas and huge
/// pages are touched or not as threads happen to interleave.
const PAGE_NOISE_BYTES: u64 = 4 << 20;
/// The same for counted bytes, which include paths and variables.
const COUNT_NOISE_BYTES: u64 = 64 << 10;
/// A line is not blamed if it accounts for less than this part of a growth.
const FAINTEST_CAUSE: u64 = 20;

/// The runner of a command, as records name it.
pub(super) const COMMAND_RUNNER: &str = "hostalloc run";

pub(super) struct Comparison<'a> {
    pub tolerance: Tolerance,
    pub checks: &'a [Check],
    pub fixtures: &'a Fixtures<'a>,
}

/// One figure, before and now.
struct Pair {
    before: u64,
    now: u64,
    /// The part of `before` that a percentage applies to.
    base: u64,
    /// The error of an estimate that was taken off `now`.
    error: u64,
}

impl Comparison<'_> {
    pub fn judge<'a>(&self, earlier: Option<&Earlier>, row: &'a Row, findings: &mut Findings<'a>) {
        let (_, runs) = row;
        let is_skipped = runs.outcome() == RowOutcome::Skipped;
        let was_skipped = earlier.is_some_and(|earlier| earlier.skipped);
        if self.checks.contains(&Check::Skips) && is_skipped && !was_skipped {
            findings.new_skips.push(row);
        }
        let Some(earlier) = earlier else {
            return findings.doubt("not compared: new, with no entry in the baseline", row);
        };
        let Some(baseline_peak_bytes) = earlier.peak_bytes() else {
            return findings.doubt("not compared: no complete run in the baseline", row);
        };
        if let Some(difference) = difference(&earlier.setup, &runs.setup) {
            return findings.doubt(format!("not compared: {difference}"), row);
        }

        let (mut compared, mut grown) = (Vec::new(), Vec::<Growth>::new());
        let mut doubts = Vec::new();
        for figure in self.figures(runs) {
            let Some(pair) = self.pair(figure, earlier, runs) else {
                doubts.extend(why_no_pair(figure, earlier, runs));
                continue;
            };
            let amount = pair.now.saturating_sub(pair.before);
            // Each figure in bytes includes those before it, and one growth is told once.
            let told = grown.last().filter(|_| figure != Figure::Allocations);
            let has_grown = amount > self.allowed(figure, &pair, runs)
                && !told.is_some_and(|told| explains(told.amount(), amount));
            match missing_threads(figure, earlier, runs, has_grown) {
                Some(side) => {
                    let noun = figure.noun();
                    doubts.push(format!(
                        "{noun} not compared: threads are missing from {side}"
                    ));
                }
                None if has_grown => grown.push(Growth {
                    row,
                    figure,
                    before: pair.before,
                    now: pair.now,
                    baseline_peak_bytes,
                    causes: self.causes(figure, earlier, runs, amount),
                }),
                None => compared.push(figure),
            }
        }

        if grown.is_empty() && (runs.is_cut_short() || runs.peak_bytes().is_none()) {
            let reason = match (runs.outcome(), &runs.unmeasured) {
                (RowOutcome::Skipped, _) => "skipped in this run".into(),
                (RowOutcome::Unfinished, _) => "unfinished in this run".into(),
                _ if runs.is_cut_short() => "cut short in this run".into(),
                (_, Some(reason)) => shown(reason),
                (_, None) => "no figures in this run".into(),
            };
            return findings.doubt(format!("not compared: {reason}"), row);
        }
        let is_compared = !(compared.is_empty() && grown.is_empty());
        let sees_all = compared.contains(&Figure::Sampled) || compared.contains(&Figure::Held);
        if grown.is_empty() && !sees_all {
            match (is_compared, mismatch(earlier, runs)) {
                (false, cause) if doubts.is_empty() => {
                    let cause = cause.unwrap_or("the allocator is installed on one side only");
                    doubts.push(format!("not compared: {cause}"));
                }
                (true, Some(cause)) => doubts.push(format!("only the heap compared: {cause}")),
                _ => {}
            }
            if is_compared && earlier.setup.threads_missing && runs.setup.threads_missing {
                doubts.push("compared without their other threads".into());
            }
        }
        if !grown.is_empty() && earlier.setup.is_unknown() && !runs.setup.is_unknown() {
            let doubt =
                "compared with a baseline that names no runner or profile, and may miss threads";
            doubts.push(doubt.into());
        }
        (doubts.into_iter()).for_each(|doubt| findings.doubt(doubt, row));
        findings.compared += usize::from(is_compared);
        findings.grown_tests += usize::from(!grown.is_empty());
        findings.grown.append(&mut grown);
    }

    fn figures(&self, runs: &Runs) -> impl Iterator<Item = Figure> {
        let is_denied = runs.outcome() == RowOutcome::Skipped && runs.peak_bytes().is_none();
        let wanted = [
            (Figure::Counted, true),
            (Figure::Sampled, true),
            (Figure::Held, true),
            (Figure::Resident, self.checks.contains(&Check::Resident)),
            (
                Figure::Allocations,
                self.checks.contains(&Check::Allocations),
            ),
            (Figure::Needs, is_denied),
        ];
        (wanted.into_iter()).filter_map(|(figure, is_wanted)| is_wanted.then_some(figure))
    }

    /// `None` unless both sides have the figure.
    fn pair(&self, figure: Figure, earlier: &Earlier, runs: &Runs) -> Option<Pair> {
        let (before, now) = match figure {
            Figure::Counted => (earlier.counted?, runs.demand_bytes()?),
            Figure::Sampled => (earlier.sampled?, runs.sampled_bytes?),
            // Looks at a process can miss the top of a peak, but it held what was sampled in it.
            Figure::Held => (
                earlier.held?.max(earlier.sampled.unwrap_or(0)),
                runs.held_bytes?,
            ),
            Figure::Resident => (earlier.resident?, runs.resident_bytes?),
            Figure::Allocations if earlier.setup.is_unknown() != runs.setup.is_unknown() => {
                return None;
            }
            Figure::Allocations => (
                earlier.allocations?,
                runs.counted_bytes.and(Some(runs.allocations))?,
            ),
            Figure::Needs => (earlier.needs?, runs.needs_bytes?),
        };
        let mut pair = Pair {
            before,
            now,
            base: before,
            error: 0,
        };
        if matches!(figure, Figure::Allocations | Figure::Needs) {
            return Some(pair);
        }
        let taken_over = self.fixtures.taken_over(earlier, runs);
        if figure == Figure::Sampled
            && let Some(kept) = taken_over.unchanged_kept_bytes
        {
            // Both figures rest on the same samples, so their difference is free of their error.
            pair.now = now.saturating_sub(kept).saturating_add(earlier.kept);
            pair.base = before.saturating_sub(earlier.kept);
        } else if taken_over.bytes > 0 {
            pair.error = noise_bytes(taken_over.bytes, taken_over.bytes);
            pair.now = now.saturating_sub(taken_over.bytes);
        }
        Some(pair)
    }

    fn allowed(&self, figure: Figure, pair: &Pair, runs: &Runs) -> u64 {
        let tolerated = self.tolerance.allowed_bytes(pair.base);
        let noise = match figure {
            Figure::Allocations => return self.tolerance.allowed_count(pair.base),
            Figure::Needs => return 0,
            Figure::Counted if runs.is_cut_short() => tolerated.min(COUNT_NOISE_BYTES),
            Figure::Counted => 0,
            Figure::Sampled => {
                noise_bytes(pair.base, pair.before.max(runs.sampled_bytes.unwrap_or(0)))
            }
            Figure::Held | Figure::Resident => PAGE_NOISE_BYTES,
        };
        let noise = noise.max(pair.error);
        // Nobody knows where a test that was cut short would have ended, so any growth is too much.
        if runs.is_cut_short() {
            noise
        } else {
            noise.max(tolerated)
        }
    }

    /// Where to look for the growth, the likeliest place first.
    fn causes(&self, figure: Figure, earlier: &Earlier, runs: &Runs, amount: u64) -> Vec<String> {
        let is_outside = |inner| {
            let pair = self.pair(inner, earlier, runs);
            pair.map(|pair| !explains(pair.now.saturating_sub(pair.before), amount))
        };
        match (
            figure,
            is_outside(Figure::Sampled),
            is_outside(Figure::Counted),
        ) {
            (Figure::Allocations | Figure::Needs, ..) => return Vec::new(),
            (Figure::Held | Figure::Resident, Some(true), _) => {
                return vec![
                    "outside the heap: in static data, a stack or a file in memory".into(),
                ];
            }
            (Figure::Held | Figure::Resident, None, Some(true)) if runs.sampled_bytes.is_none() => {
                return vec!["outside the counted heap: in C, a mapping or a child process".into()];
            }
            _ => {}
        }
        let mut lines = runs.lines();
        lines.retain(|line| !self.fixtures.is_anothers(line, earlier, runs));
        let matters = |line: &&LineTotal| line.bytes >= amount / FAINTEST_CAUSE;
        if earlier.lines.is_empty() {
            let holds = |line: &LineTotal| format!("{} at {line}", line.estimate());
            return lines.iter().take(1).filter(matters).map(holds).collect();
        }
        let grew = |line: &LineTotal| format!("{} more at {line}", line.estimate());
        let grown = lines::grown(&earlier.lines, &lines);
        grown.iter().filter(matters).map(grew).collect()
    }
}

/// What keeps two runs from being compared at all. What one of them does not say is no difference.
fn difference(earlier: &Setup, now: &Setup) -> Option<String> {
    // The cases of a C++ program once wrote their own records, even under `hostalloc run`.
    let is_case =
        (earlier.runner.as_deref(), now.runner.as_deref()) == (Some("plain"), Some(COMMAND_RUNNER));
    let pairs = [
        ("runner", &earlier.runner, &now.runner),
        ("profile", &earlier.profile, &now.profile),
    ];
    pairs
        .into_iter()
        .skip(is_case.into())
        .find_map(|(what, earlier, now)| {
            let (earlier, now) = (Printable(earlier.as_deref()?), Printable(now.as_deref()?));
            (earlier.0 != now.0).then(|| {
                format!("the baseline's {what} was `{earlier}`, and this run's is `{now}`")
            })
        })
}

/// Why the two sides have no figure in common that sees beyond the counted heap, if one side has one.
fn mismatch(earlier: &Earlier, runs: &Runs) -> Option<&'static str> {
    let now = runs.sampled_bytes.or(runs.held_bytes);
    Some(match (earlier.sampled.or(earlier.held), now) {
        (None, None) => return None,
        (None, Some(_)) => "the baseline was not watched by the runner",
        _ if earlier.held.is_some() && runs.shared_process => {
            "the baseline gave each test a process of its own, as --isolate does"
        }
        (Some(_), None) if runs.unmeasured.is_none() => "this run was not watched by the runner",
        _ if earlier.sampled.is_some() => "this run was not sampled",
        _ => "the baseline was not sampled",
    })
}

/// Speaks only of the figures that `--gate` asked for.
fn why_no_pair(figure: Figure, earlier: &Earlier, runs: &Runs) -> Option<String> {
    let cause = match figure {
        Figure::Resident if earlier.held.and(runs.held_bytes).is_some() => return None,
        Figure::Resident => "that takes a process of its own on both sides",
        Figure::Allocations if earlier.allocations.and(runs.counted_bytes).is_some() => {
            "only one side counts resizes"
        }
        Figure::Allocations => "that takes the allocator, and the attribute or --isolate",
        _ => return None,
    };
    Some(format!("{} not compared: {cause}", figure.noun()))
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

/// Whether one figure's growth accounts for a wider figure's, given what `malloc` adds to small blocks.
fn explains(inner_bytes: u64, wider_bytes: u64) -> bool {
    inner_bytes >= wider_bytes / 2
}
