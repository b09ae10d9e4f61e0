//! Merges records into one row for each test.

use std::cmp::{Ordering, Reverse};
use std::fmt;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use foldhash::fast::RandomState;
use hostalloc_protocol::TestId;
use hostalloc_protocol::record::Record;
use indexmap::map::Entry;
use indexmap::{IndexMap, IndexSet};

use super::interner::Interner;
use super::read;
use super::runs::{Interners, RowOutcome, Runs};
use super::words::shown;

/// An executable, which all of its tests share.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Binary {
    pub package: String,
    pub name: String,
    /// Only where the package has another binary of that name.
    pub kind: Option<String>,
}

/// The package and binary, in nextest's manner.
impl fmt::Display for Binary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (package, name) = (&self.package, &self.name);
        match &self.kind {
            Some(kind) => write!(f, "{package}::{kind}/{name}"),
            None if package.is_empty() || package.replace('-', "_") == name.replace('-', "_") => {
                f.write_str(name)
            }
            None => write!(f, "{package}::{name}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RowKey {
    /// Empty for a process as a whole.
    pub test: Box<str>,
    pub binary: Rc<Binary>,
}

impl RowKey {
    pub fn id(&self) -> TestId {
        TestId {
            package: self.binary.package.clone(),
            binary: self.binary.name.clone(),
            test: self.test.to_string(),
        }
    }
}

/// The test's name, or else its binary's, printable.
impl fmt::Display for RowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let binary = || shown(&self.binary.to_string());
        match &*self.test {
            "" => write!(f, "{} (the whole process)", binary()),
            test if self.binary.kind.is_some() => write!(f, "{} ({})", shown(test), binary()),
            test => f.write_str(&shown(test)),
        }
    }
}

/// The figures are boxed so that sorting moves little and needs no second copy of them.
pub type Row = (RowKey, Box<Runs>);

/// Rows with the hungriest first, and those without figures last.
pub struct Ranking {
    pub tests: Vec<Row>,
    pub processes: Vec<Row>,
    /// Lines and files that could not be read.
    pub unreadable: usize,
}

impl Ranking {
    /// Reads files, and folders with all that they hold.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        Self::read_showing(paths, |_| {})
    }

    pub fn of<'a>(records: impl Iterator<Item = Record<'a>>) -> Self {
        let mut merger = Merger::default();
        records.for_each(|record| merger.add(record));
        merger.rank(0)
    }

    /// Lets `onlooker` see each record too, as a pipe can be read only once.
    pub(super) fn read_showing(
        paths: &[PathBuf],
        mut onlooker: impl FnMut(&Record<'_>),
    ) -> Result<Self> {
        let mut merger = Merger::default();
        let unreadable = read::records(paths, &mut |record| {
            onlooker(&record);
            merger.add(record);
        })?;
        Ok(merger.rank(unreadable))
    }

    pub fn tests_with(&self, outcome: RowOutcome) -> impl Iterator<Item = &Row> + Clone {
        let tests = self.tests.iter();
        tests.filter(move |(_, runs)| runs.outcome() == outcome)
    }
}

#[derive(Default)]
struct Merger {
    binaries: Interner<Binary>,
    interners: Interners,
    run_ids: IndexSet<String, RandomState>,
    /// The latest attempt of each test in each run, with its number.
    attempts: IndexMap<(RowKey, usize), (u32, Box<Runs>), RandomState>,
}

impl Merger {
    fn add(&mut self, record: Record<'_>) {
        let key = RowKey {
            test: record.test.as_ref().into(),
            binary: self.binaries.intern(Binary {
                package: record.package.to_string(),
                name: record.binary.to_string(),
                kind: record.kind.as_deref().map(Into::into),
            }),
        };
        let run_id = record.run.as_deref().unwrap_or_default();
        let run = (self.run_ids.get_index_of(run_id))
            .unwrap_or_else(|| self.run_ids.insert_full(run_id.into()).0);
        let number = record.run.as_ref().and(record.attempt).unwrap_or(1);
        let runs = Runs::of(record, &mut self.interners);
        let (latest_number, latest) = match self.attempts.entry((key, run)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert((number, Box::new(runs)));
                return;
            }
        };
        // This tells how the suite was run, which a later attempt on its own does not change.
        let shared_process = latest.shared_process || runs.shared_process;
        match number.cmp(latest_number) {
            Ordering::Greater => (*latest_number, **latest) = (number, runs),
            Ordering::Equal => latest.merge(runs),
            Ordering::Less => {}
        }
        latest.shared_process = shared_process;
    }

    fn rank(self, unreadable: usize) -> Ranking {
        let rows = (self.attempts.into_iter()).map(|((key, _), (_, runs))| (key, runs));
        let mut tests: Vec<Row> = rows.collect();
        tests.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        tests.dedup_by(|(key, runs), (first_key, first)| {
            let is_same_test = key == first_key;
            if is_same_test {
                first.merge(std::mem::take(runs));
            }
            is_same_test
        });
        tests.sort_by_cached_key(|(_, runs)| Reverse(runs.hunger_bytes()));
        let processes = (tests.extract_if(.., |(key, _)| key.test.is_empty())).collect();
        Ranking {
            tests,
            processes,
            unreadable,
        }
    }
}
