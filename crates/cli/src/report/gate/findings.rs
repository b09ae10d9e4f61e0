//! What a comparison found, and how that is told.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::report::ranking::Row;
use crate::report::words::{plural, size};
use crate::warn;

/// Standard error names this many tests for each finding. The JSON report has all.
const MAX_TOLD: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Figure {
    Counted,
    Sampled,
    Held,
    Resident,
    Allocations,
    /// What a test that is now skipped declares.
    Needs,
}

impl Figure {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Counted => "counted bytes",
            Self::Sampled => "sampled bytes",
            Self::Held => "held bytes",
            Self::Resident => "resident size",
            Self::Allocations => "allocations",
            Self::Needs => "needs",
        }
    }

    pub fn show(self, value: u64) -> String {
        match self {
            Self::Allocations => value.to_string(),
            _ => size(value),
        }
    }
}

/// One figure of one test, past its tolerance.
pub struct Growth<'a> {
    pub row: &'a Row,
    pub figure: Figure,
    pub before: u64,
    pub now: u64,
    pub baseline_peak_bytes: u64,
    /// The lines that grew, or where else to look. Printable.
    pub causes: Vec<String>,
}

impl Growth<'_> {
    pub fn amount(&self) -> u64 {
        self.now - self.before
    }

    pub fn is_lower_bound(&self) -> bool {
        let (_, runs) = self.row;
        runs.is_cut_short()
            || (self.figure == Figure::Counted && runs.demand_bytes() > runs.peak_bytes())
    }
}

impl fmt::Display for Growth<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, _) = self.row;
        let (before, now) = (self.figure.show(self.before), self.figure.show(self.now));
        let bound = if self.is_lower_bound() {
            "at least "
        } else if self.figure == Figure::Sampled {
            "about "
        } else {
            ""
        };
        let unit = match self.figure {
            Figure::Counted | Figure::Sampled => "",
            Figure::Held => " held",
            Figure::Resident => " resident",
            Figure::Allocations => " allocations",
            Figure::Needs => " of `needs`, and was skipped",
        };
        write!(f, "{key}: from {before} to {bound}{now}{unit}")?;
        (self.causes.iter()).try_for_each(|cause| write!(f, "\n  {cause}"))
    }
}

#[derive(Default)]
pub struct Findings<'a> {
    /// Tests of which at least one figure was compared.
    pub compared: usize,
    pub grown_tests: usize,
    /// The largest growth first.
    pub grown: Vec<Growth<'a>>,
    /// With `--gate skips`, the tests that are skipped and were not.
    pub new_skips: Vec<&'a Row>,
    /// Tests that were not compared, or not in full, by the reason. Printable.
    pub(super) doubts: BTreeMap<String, Vec<&'a Row>>,
    /// Tests of the baseline that this run does not have.
    pub(super) not_run: usize,
    /// The run was one command's single test, and the baseline does not know it yet.
    pub(super) is_one_new_test: bool,
    pub(super) unreadable: usize,
}

impl<'a> Findings<'a> {
    pub(super) fn doubt(&mut self, reason: impl Into<String>, row: &'a Row) {
        self.doubts.entry(reason.into()).or_default().push(row);
    }

    pub fn each_doubt(&self) -> impl Iterator<Item = (&'a Row, &str)> + Clone {
        let doubts = self.doubts.iter();
        doubts.flat_map(|(reason, rows)| rows.iter().map(|&row| (row, reason.as_str())))
    }

    pub(super) fn sort(&mut self) {
        let is_count = |growth: &Growth| growth.figure == Figure::Allocations;
        (self.grown).sort_by_key(|growth| (is_count(growth), Reverse(growth.amount())));
    }

    /// A check that could not have failed must not pass.
    fn is_void(&self) -> bool {
        self.compared == 0 && self.new_skips.is_empty() && !self.is_one_new_test
    }

    pub fn has_passed(&self) -> bool {
        self.grown.is_empty() && self.new_skips.is_empty() && !self.is_void()
    }

    fn count(&self) -> String {
        let (grown, compared) = (self.grown_tests, self.compared);
        format!("{grown} of {compared} tests grew past the tolerance")
    }

    /// A sentence for the top of a report. It has none of the user's words.
    pub fn failure(&self) -> Option<String> {
        let cause = match self.new_skips.len() {
            _ if self.has_passed() => return None,
            _ if self.is_void() => "no test could be compared with the baseline".into(),
            0 => self.count(),
            skips => format!("{}, and {skips} newly skipped", self.count()),
        };
        Some(format!("The gate failed: {cause}."))
    }

    /// Tells the findings on standard error, which a job's log shows even when the report goes to
    /// a file, and returns whether the gate passed.
    pub fn conclude(&self) -> Result<bool> {
        self.tell_doubts();
        ensure!(
            !self.is_void(),
            "nothing was compared: no test has a peak of the same kind here and in the baseline \
             (tests are matched by package, binary and name)"
        );
        let count = self.count();
        match self.grown.first() {
            Some(most) => warn(format_args!("{count}, most of all {most}")),
            None => warn(count),
        }
        tell_each(self.grown.iter().skip(1), |growth| format!("also {growth}"));
        tell_each(self.new_skips.iter(), |(key, runs)| {
            format!("newly skipped: {key}: {}", runs.short_reason())
        });
        Ok(self.has_passed())
    }

    fn tell_doubts(&self) {
        for (reason, rows) in &self.doubts {
            let examples = rows.iter().take(MAX_TOLD);
            let mut names: Vec<_> = examples.map(|(key, _)| key.to_string()).collect();
            names.extend((rows.len() > MAX_TOLD).then(|| "...".into()));
            let (tests, names) = (plural(rows.len(), "test"), names.join(", "));
            warn(format_args!("{reason} ({tests}: {names})"));
        }
        if self.not_run > 0 {
            let tests = plural(self.not_run, "test");
            warn(format_args!(
                "not compared: {tests} of the baseline did not run"
            ));
        }
        if self.unreadable > 0 {
            warn("not compared: whatever could not be read");
        }
    }
}

fn tell_each<T>(items: impl ExactSizeIterator<Item = T>, line: impl Fn(T) -> String) {
    let untold = items.len().saturating_sub(MAX_TOLD);
    items.take(MAX_TOLD).map(line).for_each(warn);
    if untold > 0 {
        warn(format_args!("and {untold} more"));
    }
}
