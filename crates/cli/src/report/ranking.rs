//! Merges records into one row for each test. Memory grows with the tests, not with the records.

use std::cmp::Reverse;
use std::fmt;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use foldhash::fast::RandomState;
use hostalloc_protocol::TestId;
use hostalloc_protocol::line::Frame;
use hostalloc_protocol::record::{Event, Record};
use indexmap::IndexMap;

use super::interner::Interner;
use super::read;
use super::runs::{RowOutcome, Runs, Setup};
use super::words::shown;

/// An executable, which all of its tests share.
#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Binary {
    pub package: String,
    pub name: String,
}

/// The package and binary, in nextest's manner.
impl fmt::Display for Binary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { package, name } = self;
        if package.is_empty() || package.replace('-', "_") == name.replace('-', "_") {
            return f.write_str(name);
        }
        write!(f, "{package}::{name}")
    }
}

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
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
        match &*self.test {
            "" => write!(f, "{} (the whole process)", shown(&self.binary.to_string())),
            test => f.write_str(&shown(test)),
        }
    }
}

pub type Row = (RowKey, Runs);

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
        let mut tests: Vec<Row> = merger.rows.into_iter().collect();
        tests.sort_unstable_by(|(a_key, a), (b_key, b)| {
            (Reverse(a.hunger_bytes()), a_key).cmp(&(Reverse(b.hunger_bytes()), b_key))
        });
        let processes = (tests.extract_if(.., |(key, _)| key.test.is_empty())).collect();
        Ok(Self {
            tests,
            processes,
            unreadable,
        })
    }

    pub fn tests_with(&self, outcome: RowOutcome) -> impl Iterator<Item = &Row> + Clone {
        let tests = self.tests.iter();
        tests.filter(move |(_, runs)| runs.outcome() == outcome)
    }
}

#[derive(Default)]
struct Merger {
    binaries: Interner<Binary>,
    setups: Interner<Setup>,
    frames: Interner<Frame>,
    rows: IndexMap<RowKey, Runs, RandomState>,
}

impl Merger {
    fn add(&mut self, record: Record<'_>) {
        let binary = Binary {
            package: record.package.to_string(),
            name: record.binary.to_string(),
        };
        let key = RowKey {
            test: record.test.as_ref().into(),
            binary: self.binaries.intern(binary),
        };
        let runs = self.rows.entry(key).or_default();
        if record.event == Event::Start {
            return runs.add_start();
        }
        let setup = Setup {
            runner: record.runner.as_deref().map(Into::into),
            profile: record.profile.as_deref().map(Into::into),
            threads_missing: record.threads_missing,
        };
        runs.add_end(record, self.setups.intern(setup), &mut self.frames);
    }
}
