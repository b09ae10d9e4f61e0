//! Measures passed tests again for the gate, once all of a binary's tests have their verdicts.
//!
//! These rounds show nothing and change no verdict. Their records go to a folder of their own, and
//! only those that the gate accepts join the run's.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::process;

use anyhow::Result;
use hostalloc::__private::budget::labels::Printable;
use hostalloc_protocol::TestId;
use hostalloc_protocol::record::Record;

use super::harness::Harness;
use super::muted::Muted;
use super::round;
use super::suite::Suite;
use crate::events::{Event, Sink};
use crate::policy::batch::{self, Batch, Purpose};
use crate::report::{Gate, Ranking, Remeasurement, Request};
use crate::store::run::Run;
use crate::terminal::warn;
use crate::watcher::Watcher;

/// A lone test with less than this is not worth reading the baseline for.
const LEAST_CHECKED_BYTES: u64 = 1 << 20;
/// Any process holds about this much.
const LEAST_CHECKED_HELD_BYTES: u64 = 4 << 20;

/// Where this watcher's records begin, in the file that it shares with the others.
pub struct Bookmark(u64);

impl Bookmark {
    /// `None` if the run has no use for further measurements.
    pub fn place(watcher: &Watcher, harness: &dyn Harness) -> Option<Self> {
        let plan = &watcher.plan;
        // A second run would find its input used up, and seem to take less.
        let has_input = rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0);
        let is_possible = harness.manner().can_repeat && !(has_input && plan.name.is_some());
        let length = || {
            watcher
                .run
                .records()
                .metadata()
                .map_or(0, |facts| facts.len())
        };
        ((plan.has_baseline || plan.saves_baseline) && is_possible).then(|| Self(length()))
    }
}

/// `tests` are those that this watcher has run.
pub fn measure(
    watcher: &Watcher,
    harness: &mut dyn Harness,
    since: Bookmark,
    tests: &[String],
) -> Result<()> {
    let (mut lines, binary) = (Vec::new(), harness.binary());
    let mut file = File::open(watcher.run.records())?;
    file.seek(SeekFrom::Start(since.0))?;
    file.read_to_end(&mut lines)?;
    let (kind, tests) = (
        watcher.plan.runners.kind(watcher.program()),
        HashSet::<_>::from_iter(tests.iter().map(String::as_str)),
    );
    let is_ours = |record: &Record<'_>| {
        (&*record.package, &*record.binary, record.kind.as_deref())
            == (&*binary.package, &*binary.binary, kind.as_deref())
            && tests.contains(&*record.test)
    };
    let is_notable = |record: Record<'_>| {
        record.peak_heap_bytes.max(record.sampled_bytes) >= Some(LEAST_CHECKED_BYTES)
            || record.held_bytes >= Some(LEAST_CHECKED_HELD_BYTES)
    };
    if tests.len() <= 1 && !records_in(&lines).filter(is_ours).any(is_notable) {
        return Ok(());
    }

    let gate = (watcher.plan.has_baseline).then(|| Gate::take_over(&watcher.run.0));
    let mut remeasurement = Remeasurement::new(gate.transpose()?, watcher.plan.saves_baseline);
    let attempts = records_in(&lines)
        .filter(is_ours)
        .filter_map(|record| record.attempt);
    let first_attempt = attempts.max().unwrap_or(1) + 1;
    for attempt in first_attempt.. {
        let requests = remeasurement.next_round(&Ranking::of(records_in(&lines).filter(is_ours)));
        if requests.is_empty() || harness.changed_source().is_some() {
            break;
        }
        if attempt == first_attempt {
            announce(&binary, &requests);
        }
        let mut accepted = Vec::new();
        for mut record in records_in(&run_aside(watcher, harness, &requests)?) {
            if remeasurement.accepts(&record) {
                record.attempt = Some(attempt);
                serde_json::to_writer(&mut accepted, &record)?;
                accepted.push(b'\n');
            }
        }
        append(&watcher.run.records(), &accepted)?;
        if let Some(folder) = &watcher.plan.report {
            let name = format!("{}-{}.jsonl", watcher.run.name(), process::id());
            // If this fails, it has failed before, and the user has been told.
            let _ = append(&folder.join(name), &accepted);
        }
        lines.append(&mut accepted);
    }
    Ok(())
}

/// The batches of one round.
pub fn batches(requests: &[Request], suite: &mut Suite, capacity: usize) -> Vec<Batch> {
    let mut batches: Vec<Batch> = Vec::new();
    let mut together = HashMap::new();
    for request in requests {
        let test = suite.test(&request.test);
        let known = suite.known[test];
        let alone = batch::alone(test, 1, known.peak.min(capacity));
        let part = Batch {
            purpose: Purpose::Part,
            ..alone.clone()
        };
        if request.needs_own_process {
            batches.push(if known.is_isolated { alone } else { part });
        } else if let Some(&index) = together.get(&(known.limit, known.needs)) {
            let batch: &mut Batch = &mut batches[index];
            batch.tests.push(test);
            batch.share_bytes = batch.share_bytes.max(part.share_bytes);
        } else {
            together.insert((known.limit, known.needs), batches.len());
            batches.push(part);
        }
    }
    // A harness is given its tests in its own order.
    batches
        .iter_mut()
        .for_each(|batch| batch.tests.sort_unstable());
    batches
}

fn records_in(lines: &[u8]) -> impl Iterator<Item = Record<'_>> {
    (lines.split(|&byte| byte == b'\n')).filter_map(|line| serde_json::from_slice(line).ok())
}

fn announce(binary: &TestId, requests: &[Request]) {
    let count = requests.len();
    let plural = if count == 1 { "" } else { "s" };
    let binary = Printable(&binary.binary);
    warn(format_args!(
        "measuring {count} test{plural} of {binary} again, for the baseline"
    ));
}

/// Returns the records of one round.
fn run_aside(
    watcher: &Watcher,
    harness: &mut dyn Harness,
    requests: &[Request],
) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir_in(&watcher.run.0)?;
    let line = [watcher.program().into()]
        .into_iter()
        .chain(watcher.arguments().iter().cloned());
    let mut aside = Watcher::new(&watcher.triple, line.collect())?;
    // Records name their run after its folder.
    (aside.run, aside.plan.report) = (Run(folder.path().join(watcher.run.name())), None);
    fs::create_dir(&aside.run.0)?;
    let _muted = Muted::new()?;
    round(watcher, &aside, harness, &mut Unheard, Some(requests))?;
    Ok(fs::read(aside.run.records())?)
}

fn append(path: &Path, lines: &[u8]) -> io::Result<()> {
    File::options().append(true).open(path)?.write_all(lines)
}

struct Unheard;

impl Sink for Unheard {
    fn hear(&mut self, _: Event) -> io::Result<()> {
        Ok(())
    }
}
