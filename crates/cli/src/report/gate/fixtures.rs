//! Memory that the first test to need it allocates for all, such as a lazy static.
//!
//! Which test comes first depends on the filter and on the threads. So a test has not grown by what
//! it now keeps, if another test kept that in the baseline.

use std::collections::HashMap;

use super::baseline::{Baseline, Earlier};
use super::matching::Match;
use crate::report::lines::{InternedStack, LineTotal};
use crate::report::peak::{SMALL_BYTES, noise_bytes};
use crate::report::ranking::Binary;
use crate::report::runs::Runs;

/// What the tests of one binary kept in the baseline.
#[derive(Default)]
pub struct Fixtures<'b> {
    /// By how much less they keep in this run.
    given_up_bytes: u64,
    /// The amounts that each function kept for a test, in ascending order.
    kept: HashMap<&'b str, Vec<u64>>,
    /// The most that each function held at the peak of a test that kept memory.
    at_peak: HashMap<&'b str, u64>,
}

/// The part of a test's peak that was another test's in the baseline.
pub struct TakenOver {
    pub bytes: u64,
    /// All that it keeps, if that is part of its peak and the baseline accounts for it.
    pub unchanged_kept_bytes: Option<u64>,
}

impl<'b> Fixtures<'b> {
    pub fn of_each_binary(
        baseline: &'b Baseline,
        matches: &[Match<'_, 'b>],
    ) -> HashMap<&'b Binary, Self> {
        let mut all = HashMap::<_, Self>::new();
        for (key, earlier) in baseline
            .iter()
            .filter(|(_, earlier)| earlier.kept >= SMALL_BYTES)
        {
            let fixtures = all.entry(&*key.binary).or_default();
            for (function, bytes) in by_function(&earlier.kept_lines, earlier.kept) {
                fixtures.kept.entry(function).or_default().push(bytes);
            }
            for (function, bytes) in by_function(&earlier.lines, 0) {
                let most = fixtures.at_peak.entry(function).or_default();
                *most = bytes.max(*most);
            }
        }
        (all.values_mut()
            .flat_map(|fixtures| fixtures.kept.values_mut()))
        .for_each(|amounts| amounts.sort_unstable());
        for &((_, runs), found) in matches {
            if let Some((key, earlier)) = found
                && let Some(fixtures) = all.get_mut(&*key.binary)
                && !is_near(earlier.kept, runs.kept_bytes)
            {
                let less = earlier.kept.saturating_sub(runs.kept_bytes);
                fixtures.given_up_bytes = fixtures.given_up_bytes.saturating_add(less);
            }
        }
        all
    }

    pub fn taken_over(&self, earlier: &Earlier, runs: &Runs) -> TakenOver {
        let (kept, at_peak) = (runs.kept_bytes, kept_at_peak_bytes(runs));
        let moved = self.moved_bytes(earlier, runs);
        // While a fixture is built it can take more than it keeps.
        let lines = if moved >= SMALL_BYTES {
            runs.lines()
        } else {
            Vec::new()
        };
        let building = lines
            .iter()
            .filter(|line| self.is_anothers(line, earlier, runs));
        let building = building.map(|line| line.bytes.min(self.at_peak[line.function()]));
        let bytes = building
            .fold(0, u64::saturating_add)
            .max(moved.min(at_peak));
        let is_unchanged = kept >= SMALL_BYTES
            && is_near(kept, at_peak)
            && is_near(kept, earlier.kept.saturating_add(moved))
            && is_near(bytes, moved);
        TakenOver {
            bytes,
            unchanged_kept_bytes: is_unchanged.then_some(kept),
        }
    }

    /// Whether `line` belongs to a fixture that this test has taken over.
    pub fn is_anothers(&self, line: &LineTotal, earlier: &Earlier, runs: &Runs) -> bool {
        self.at_peak.contains_key(line.function())
            && !(earlier.lines.iter()).any(|own| own.function() == line.function())
            && self.moved_bytes(earlier, runs) >= SMALL_BYTES
    }

    /// What the test keeps now and another kept before. Either that one has given it up, or the
    /// same function keeps the same amount, as it does when the other ran elsewhere or not at all.
    fn moved_bytes(&self, earlier: &Earlier, runs: &Runs) -> u64 {
        let more = runs.kept_bytes.saturating_sub(earlier.kept);
        if more < SMALL_BYTES {
            return 0;
        }
        let (lines, own) = (
            runs.kept_lines(),
            by_function(&earlier.kept_lines, earlier.kept),
        );
        let is_known = |&(function, bytes): &(&str, u64)| {
            let amounts = self.kept.get(function).map_or(&[][..], Vec::as_slice);
            let above = amounts.partition_point(|&amount| amount < bytes);
            let mut closest = amounts.iter().skip(above.saturating_sub(1)).take(2);
            own.get(function).is_none_or(|&own| own < SMALL_BYTES)
                && closest.any(|&amount| is_near(amount, bytes))
        };
        let known = by_function(&lines, runs.kept_bytes)
            .into_iter()
            .filter(is_known);
        let known = known.map(|(_, bytes)| bytes).fold(0, u64::saturating_add);
        more.min(known.max(self.given_up_bytes))
    }
}

fn is_near(one: u64, other: u64) -> bool {
    let larger = one.max(other);
    one.abs_diff(other) <= noise_bytes(larger, larger)
}

/// With no lines, all of `total_bytes` is put down to a function without a name.
fn by_function(lines: &[LineTotal], total_bytes: u64) -> HashMap<&str, u64> {
    let mut sums = HashMap::from_iter(lines.is_empty().then_some(("", total_bytes)));
    for line in lines {
        let sum = sums.entry(line.function()).or_default();
        *sum = line.bytes.saturating_add(*sum);
    }
    sums
}

/// A test may reach its peak before it allocates what it keeps.
fn kept_at_peak_bytes(runs: &Runs) -> u64 {
    let later = |kept: &InternedStack| {
        let same = runs
            .stacks()
            .iter()
            .find(|stack| stack.frames == kept.frames);
        kept.bytes
            .saturating_sub(same.map_or(0, |stack| stack.bytes))
    };
    let later = runs.kept_stacks().iter().map(later);
    later.fold(runs.kept_bytes, u64::saturating_sub)
}
