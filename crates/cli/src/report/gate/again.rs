//! Which tests the runner measures again, and which of the new records replace the old.
//!
//! A test is measured again if it seems to have grown, or has no figure that the baseline needs. One
//! whose threads race has no single peak, so a baseline gets the highest of several, and the gate
//! tries several times.

use std::collections::HashMap;

use hostalloc_protocol::record::{Event, Record};

use super::baseline::Earlier;
use super::{Figure, Gate, Growth, Tolerance, gated_rows, matching};
use crate::report::Tolerances;
use crate::report::lines::InternedStack;
use crate::report::peak::{SMALL_BYTES, noise_bytes};
use crate::report::ranking::{Ranking, Row};
use crate::report::runs::{Interners, RowOutcome, Runs};

/// How often a test is measured again if its figure depends on timing, since two runs may agree by
/// chance.
const TRIES_IF_TIMED: u32 = 3;
/// A brief peak of up to this much is held in one run, and falls between two looks in another.
const BRIEF_PEAK_BYTES: u64 = 12 << 20;
/// The same for a test whose measurements have differed.
const MOST_TRIES: u32 = 10;

/// How the names of functions that run a test begin, in GoogleTest, Catch2 and Python.
const TEST_FUNCTIONS: [&str; 5] = [
    "TestBody",
    "CATCH2_INTERNAL_TEST",
    "C_A_T_C_H_",
    "____C_A_T_C_H_",
    hostalloc_protocol::line::PYTHON,
];

/// A test to measure again.
pub struct Request {
    pub test: String,
    /// Otherwise it runs with the others of its round, one at a time in one process.
    pub needs_own_process: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Aim {
    #[default]
    AnyFigure,
    CheckGrowth,
    Highest,
}

/// What a record must show to replace a test's last one.
#[derive(Default)]
struct Progress {
    aim: Aim,
    outcome: RowOutcome,
    own_bytes: u64,
    kept_bytes: u64,
    was_sampled: bool,
    /// What the test took beside its fixtures, in the baseline.
    baseline_own_bytes: u64,
    /// For its aim.
    tries: u32,
    has_varied: bool,
    needs_own_process: bool,
    is_given_up: bool,
}

/// Follows the tests of one binary, round by round.
pub struct Remeasurement {
    gate: Option<(Gate, Tolerances)>,
    saves: bool,
    tests: HashMap<String, Progress>,
}

impl Remeasurement {
    pub fn new(gate: Option<(Gate, Tolerances)>, saves: bool) -> Self {
        let tests = HashMap::new();
        Self { gate, saves, tests }
    }

    /// `ranking` has the records that stand so far. An empty answer ends the rounds.
    pub fn next_round(&mut self, ranking: &Ranking) -> Vec<Request> {
        let rows = gated_rows(ranking);
        let (matches, grown) = match &self.gate {
            Some((gate, tolerances)) => (
                matching::pair(&gate.baseline, &rows),
                gate.compare(ranking, tolerances).grown,
            ),
            None => (rows.iter().map(|&row| (row, None)).collect(), Vec::new()),
        };
        let may_be_brief =
            |it: &Growth| it.figure == Figure::Held && it.amount() <= BRIEF_PEAK_BYTES;
        let grown =
            HashMap::<_, _>::from_iter(grown.iter().map(|it| (&it.row.0, may_be_brief(it))));
        let mut requests = Vec::new();
        for (row @ (key, runs), found) in matches {
            let earlier =
                (found.map(|(_, earlier)| earlier)).filter(|it| it.peak_bytes().is_some());
            let is_complete = matches!(runs.outcome(), RowOutcome::Passed | RowOutcome::Unknown);
            let has_only_held = earlier.is_some_and(|it| it.held.is_some() && it.sampled.is_none());
            let aim = if !is_complete || runs.is_cut_short() || (earlier.is_none() && !self.saves) {
                continue;
            } else if runs.unmeasured.is_some() || (has_only_held && runs.held_bytes.is_none()) {
                Aim::AnyFigure
            } else if grown.contains_key(key) || earlier.is_some_and(|it| may_hide_growth(it, runs))
            {
                Aim::CheckGrowth
            } else if self.gate.is_none() && has_other_threads(row) {
                Aim::Highest
            } else {
                continue;
            };
            let progress = self.tests.entry(key.test.to_string()).or_default();
            progress.tries *= u32::from(progress.aim == aim);
            let most_tries = match aim {
                // First with the others, and then alone.
                Aim::AnyFigure => 2,
                _ if progress.has_varied => MOST_TRIES,
                _ if has_other_threads(row) || grown.get(key) == Some(&true) => TRIES_IF_TIMED,
                _ => 1,
            };
            if progress.is_given_up || progress.tries >= most_tries {
                continue;
            }
            let had_own_process =
                runs.held_bytes.is_some() && earlier.is_none_or(|it| it.held.is_some());
            *progress = Progress {
                aim,
                outcome: runs.outcome(),
                own_bytes: own_bytes(runs),
                kept_bytes: runs.kept_bytes,
                was_sampled: runs.sampled_bytes.is_some(),
                baseline_own_bytes: earlier.map_or(0, baseline_own_bytes),
                tries: progress.tries + 1,
                needs_own_process: progress.needs_own_process || had_own_process || has_only_held,
                ..*progress
            };
            requests.push(Request {
                test: key.test.to_string(),
                needs_own_process: progress.needs_own_process,
            });
        }
        requests
    }

    /// Whether `record`, from the latest round, is to replace its test's earlier one.
    pub fn accepts(&mut self, record: &Record<'_>) -> bool {
        let progress = self.tests.get_mut(&*record.test);
        let Some(progress) = progress.filter(|_| record.event == Event::End) else {
            return false;
        };
        let runs = Runs::of(record.clone(), &mut Interners::default());
        let own = own_bytes(&runs);
        // Its peak is a fixture that it did not pay for before, and its own memory does not show.
        let is_hidden = runs.kept_bytes > progress.kept_bytes.saturating_add(2 * SMALL_BYTES)
            && own < progress.baseline_own_bytes / 2;
        // A test that depends on its neighbours may fail without them. Its first verdict stands.
        if runs.outcome() != progress.outcome
            || runs.is_cut_short()
            || (is_hidden && progress.was_sampled)
        {
            progress.is_given_up = true;
            return false;
        }
        if runs.unmeasured.is_some() || runs.peak_bytes().is_none() {
            progress.needs_own_process = true;
            return false;
        }
        if progress.aim != Aim::AnyFigure {
            let noise = noise_bytes(progress.own_bytes, runs.peak_bytes().unwrap_or(0));
            progress.has_varied |= own.abs_diff(progress.own_bytes) > noise;
        }
        // The highest of many estimates of one amount would only be too high.
        progress.aim != Aim::Highest || (progress.has_varied && own > progress.own_bytes)
    }
}

fn own_bytes(runs: &Runs) -> u64 {
    match runs.sampled_bytes {
        Some(bytes) => bytes.saturating_sub(runs.kept_bytes),
        None => runs.hunger_bytes().unwrap_or(0),
    }
}

fn baseline_own_bytes(earlier: &Earlier) -> u64 {
    earlier.sampled.unwrap_or(0).saturating_sub(earlier.kept)
}

/// It paid for a fixture in the baseline, and now takes more than it seemed to take beside that.
/// Only paying for the fixture again can tell.
fn may_hide_growth(earlier: &Earlier, runs: &Runs) -> bool {
    let before = baseline_own_bytes(earlier);
    let allowed = noise_bytes(before, earlier.sampled.unwrap_or(0));
    runs.kept_bytes < earlier.kept / 2
        && runs.shared_process
        && own_bytes(runs)
            > before.saturating_add(allowed.max(Tolerance::DEFAULT.allowed_bytes(before)))
}

/// Whether much of its peak was taken by stacks that do not pass through the test's own function.
fn has_other_threads((key, runs): &Row) -> bool {
    let function = key.test.rsplit("::").next().unwrap_or_default();
    let is_the_tests = |stack: &&InternedStack| {
        let mut names = stack
            .frames
            .iter()
            .filter_map(|frame| frame.function.rsplit("::").next());
        names.any(|name| {
            name == function
                || name == "main"
                || TEST_FUNCTIONS.iter().any(|start| name.starts_with(start))
        })
    };
    let elsewhere = runs.stacks().iter().filter(|stack| !is_the_tests(stack));
    let bytes = elsewhere
        .map(|stack| stack.bytes)
        .fold(0, u64::saturating_add);
    bytes >= SMALL_BYTES.max(own_bytes(runs) / 4)
}
