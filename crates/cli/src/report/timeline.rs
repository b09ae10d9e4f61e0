//! What all the tests of a run held together, from start to end.

use std::collections::{BTreeMap, HashMap};

use hostalloc_protocol::record::{Record, Series};

/// Records pile up, and each shard is a run of its own.
const MAX_RUNS: usize = 4;

/// Each run's changes in memory, by the run's id.
#[derive(Default)]
pub struct Timelines(HashMap<String, Changes>);

#[derive(Default)]
struct Changes {
    /// By Unix time in milliseconds.
    bytes: BTreeMap<u64, i128>,
    tests: usize,
    budget_bytes: Option<u64>,
    is_held: bool,
}

pub struct Timeline {
    pub total: Series,
    pub tests: usize,
    pub budget_bytes: Option<u64>,
    /// Whether the runner watched the tests. If not, these are counted bytes.
    pub is_held: bool,
}

impl Timelines {
    pub fn add(&mut self, record: &Record<'_>) {
        let (Some(run), Some(started_ms)) = (&record.run, record.started_ms) else {
            return;
        };
        let sampled = [&record.held_over_time, &record.heap_over_time];
        let mut series = match sampled.into_iter().find(|series| !series.is_empty()) {
            Some(series) => series.clone(),
            // It ended before anyone looked, so its peak stands for all of it.
            None => Vec::from_iter(
                record
                    .held_bytes
                    .or(record.peak_heap_bytes.max(record.sampled_bytes))
                    .map(|peak| (0, peak)),
            ),
        };
        series.sort_by_key(|&(ms, _)| ms);
        let Some(&(last_ms, _)) = series.last() else {
            return;
        };
        series.push((
            record
                .duration_ms
                .unwrap_or(0)
                .max(last_ms.saturating_add(1)),
            0,
        ));

        let changes = self.0.entry(run.to_string()).or_default();
        changes.tests += 1;
        changes.budget_bytes = changes.budget_bytes.max(record.budget_bytes);
        changes.is_held |= record.held_bytes.is_some();
        let mut before = 0;
        for (ms, bytes) in series {
            let change = changes.bytes.entry(started_ms.saturating_add(ms));
            *change.or_default() += i128::from(bytes) - before;
            before = bytes.into();
        }
    }

    /// The last few runs, the latest first.
    pub fn latest(self) -> Vec<Timeline> {
        let mut runs: Vec<_> = self.0.into_iter().collect();
        runs.sort_by_cached_key(|(id, changes)| (changes.start_ms(), id.clone()));
        let latest = runs.into_iter().rev().take(MAX_RUNS);
        latest.map(|(_, changes)| changes.sum()).collect()
    }
}

impl Changes {
    fn start_ms(&self) -> u64 {
        self.bytes.first_key_value().map_or(0, |(&ms, _)| ms)
    }

    fn sum(self) -> Timeline {
        let start_ms = self.start_ms();
        let total = self.bytes.iter().scan(0, |total: &mut i128, (ms, change)| {
            *total += change;
            Some((ms - start_ms, u64::try_from(*total).unwrap_or(u64::MAX)))
        });
        Timeline {
            total: total.collect(),
            tests: self.tests,
            budget_bytes: self.budget_bytes,
            is_held: self.is_held,
        }
    }
}
