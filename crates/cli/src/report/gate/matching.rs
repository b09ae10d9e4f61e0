//! Finds each test's entry in the baseline, although its name may have changed.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::baseline::{Baseline, Earlier};
use crate::report::ranking::{Binary, Row, RowKey};

/// The second release gave this one name to all doc tests that have their own `main`.
const UNNAMED_DOC_TEST: &str = "a doc test";
/// Aligning takes time and memory in the product of the two counts.
const MAX_ALIGNED_PAIRS: usize = 1 << 22;

type Found<'b> = (&'b RowKey, &'b Earlier);

/// A test of this run, and its entry unless it is new.
pub type Match<'a, 'b> = (&'a Row, Option<Found<'b>>);

/// The matches are in the order of `rows`.
pub fn pair<'a, 'b>(baseline: &'b Baseline, rows: &[&'a Row]) -> Vec<Match<'a, 'b>> {
    let by_name = |&row: &&'a Row| {
        let found = baseline.get_key_value(&row.0);
        (row, found.filter(|_| DocTest::of(&row.0).is_none()))
    };
    let mut matches: Vec<Match> = rows.iter().map(by_name).collect();
    // The second release left the item out of the names of doc tests that are built one by one.
    for by_item in [true, false] {
        pair_doc_tests(baseline, &mut matches, by_item);
    }
    pair_with_merged_entries(baseline, &mut matches);
    matches
}

/// The entries that no test of this run was matched with.
pub fn unmatched<'b>(
    baseline: &'b Baseline,
    matches: &[Match<'_, 'b>],
) -> impl Iterator<Item = &'b RowKey> + use<'b> {
    let matched: HashSet<&RowKey> = matches
        .iter()
        .filter_map(|(_, found)| Some(found.as_ref()?.0))
        .collect();
    baseline.keys().filter(move |key| !matched.contains(key))
}

/// The releases merged some tests into one entry, which then serves as many as it had runs.
fn pair_with_merged_entries<'b>(baseline: &'b Baseline, matches: &mut [Match<'_, 'b>]) {
    let known: HashSet<&Binary> = baseline.keys().map(|key| &*key.binary).collect();
    let mut served = HashMap::<&RowKey, u32>::new();
    served.extend(
        matches
            .iter()
            .filter_map(|(_, found)| Some((found.as_ref()?.0, 1))),
    );
    for ((key, _), found) in matches.iter_mut().filter(|(_, found)| found.is_none()) {
        let mut merged = key.clone();
        if DocTest::of(key).is_some() {
            merged.test = UNNAMED_DOC_TEST.into();
        } else if key.binary.kind.is_some() && !known.contains(&*key.binary) {
            Rc::make_mut(&mut merged.binary).kind = None;
        }
        *found = baseline.get_key_value(&merged).filter(|(key, earlier)| {
            let served = served.entry(key).or_default();
            *served += 1;
            *served <= earlier.runs.max(1)
        });
    }
}

/// The parts of `src/lib.rs - Index::insert (line 12)`.
struct DocTest<'a> {
    file: &'a str,
    item: &'a str,
    line: u32,
}

impl<'a> DocTest<'a> {
    fn of(key: &'a RowKey) -> Option<Self> {
        // All that is known of such a test is how its name begins, and its rank among its like.
        if let Some((start, rest)) = key.test.rsplit_once(" (own main ") {
            let line = rest.strip_suffix(')')?.parse().ok()?;
            return Some(Self {
                file: start,
                item: start,
                line,
            });
        }
        let (place, rest) = key.test.rsplit_once(" (line ")?;
        let (file, item) = place
            .split_once(" - ")
            .or_else(|| Some((place.strip_suffix(" -")?, "")))?;
        let line = rest.split_once(')')?.0.parse().ok()?;
        Some(Self { file, item, line })
    }
}

/// A doc test's line, its peak, and what it stands for.
type Placed<T> = (u32, u64, T);

/// Pairs what is left of the doc tests of each item, or else of each file.
fn pair_doc_tests<'b>(baseline: &'b Baseline, matches: &mut [Match<'_, 'b>], by_item: bool) {
    let mut groups = HashMap::<_, (Vec<Placed<&RowKey>>, Vec<Placed<usize>>)>::new();
    for key in unmatched(baseline, matches) {
        if let Some(test) = DocTest::of(key).filter(|test| test.item.is_empty() != by_item) {
            let (before, _) = groups
                .entry((&key.binary, test.file, test.item))
                .or_default();
            before.push((test.line, baseline[key].peak_bytes().unwrap_or(0), key));
        }
    }
    for (index, &((key, runs), found)) in matches.iter().enumerate() {
        if let Some(test) = DocTest::of(key).filter(|_| found.is_none()) {
            let item = if by_item { test.item } else { "" };
            let (_, now) = groups.entry((&key.binary, test.file, item)).or_default();
            now.push((test.line, runs.peak_bytes().unwrap_or(0), index));
        }
    }
    for (mut before, mut now) in groups.into_values() {
        before.sort_unstable();
        now.sort_unstable();
        let on_same_line = |&(line, _, index): &Placed<usize>| {
            let at = before.binary_search_by_key(&line, |&(line, ..)| line);
            Some((before[at.ok()?].2, index))
        };
        let unmoved = Vec::from_iter(now.iter().filter_map(on_same_line));
        // A filter picks items, so it leaves some of a file's tests, but all of an item's.
        let is_filtered = !by_item && unmoved.len() == now.len();
        let pairs = if is_filtered || before.len() * now.len() > MAX_ALIGNED_PAIRS {
            unmoved
        } else if before.len() <= now.len() {
            align(&before, &now)
        } else {
            let swapped = align(&now, &before).into_iter();
            swapped.map(|(new, old)| (old, new)).collect()
        };
        for (key, index) in pairs {
            matches[index].1 = baseline.get_key_value(key);
        }
    }
}

/// Gives each of the `fewer` one of the `more`. Edits keep the order of doc tests, so the pairs keep
/// it too. Where that leaves a choice, the closest peaks are paired.
fn align<A: Copy, B: Copy>(fewer: &[Placed<A>], more: &[Placed<B>]) -> Vec<(A, B)> {
    let spare = more.len() - fewer.len();
    // `costs[done][passed]` is the least that pairing the rest costs, once `done` are paired and
    // `passed` of the `more` were passed over.
    let mut costs = vec![vec![0_u64; spare + 1]; fewer.len() + 1];
    let if_paired = |costs: &[Vec<u64>], done: usize, passed: usize| {
        let distance = fewer[done].1.abs_diff(more[done + passed].1);
        distance.saturating_add(costs[done + 1][passed])
    };
    for done in (0..fewer.len()).rev() {
        for passed in (0..=spare).rev() {
            let if_passed = costs[done].get(passed + 1).copied().unwrap_or(u64::MAX);
            costs[done][passed] = if_paired(&costs, done, passed).min(if_passed);
        }
    }
    let mut passed = 0;
    let choose = |done: usize| {
        while if_paired(&costs, done, passed) > costs[done][passed] {
            passed += 1;
        }
        (fewer[done].2, more[done + passed].2)
    };
    (0..fewer.len()).map(choose).collect()
}
