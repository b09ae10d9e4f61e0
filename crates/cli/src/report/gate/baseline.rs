//! A baseline, read from a file that `--save-baseline` wrote or from an earlier JSON report.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::ops::Not;
use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::report::interner::Interner;
use crate::report::json::VERSION;
use crate::report::lines::LineTotal;
use crate::report::peak;
use crate::report::ranking::{Binary, RowKey};
use crate::report::read::{Versioned, open_text, other_version};
use crate::report::runs::{RowOutcome, Setup};

/// Room for the JSON report of half a million tests.
const MAX_FILE_MIB: u64 = 256;
/// What comes through a pipe is copied to a temporary file, which may itself lie in memory.
const MAX_PIPE_MIB: u64 = 64;
/// Opening a named pipe waits for a writer, and there may never be one.
const WRITER_PATIENCE: Duration = Duration::from_secs(3);

pub type Baseline = HashMap<RowKey, Earlier>;

/// What the baseline says of one test, under the names that a saved baseline has. Sizes are bytes.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Earlier {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counted: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampled: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resident: Option<u64>,
    #[serde(skip_serializing_if = "is_zero")]
    pub kept: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocations: Option<u64>,
    #[serde(skip_serializing_if = "Not::not")]
    pub skipped: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<LineTotal>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept_lines: Vec<LineTotal>,
    /// In a report, how many runs were merged into it. They may have been tests of one name.
    #[serde(skip_serializing_if = "is_single")]
    pub runs: u32,
    #[serde(skip)]
    pub setup: Rc<Setup>,
    #[serde(skip)]
    pub shared_process: bool,
}

fn is_single(runs: &u32) -> bool {
    *runs <= 1
}

fn is_zero(bytes: &u64) -> bool {
    *bytes == 0
}

impl Earlier {
    /// `None` if the baseline has no complete run of the test.
    pub fn peak_bytes(&self) -> Option<u64> {
        peak::choose(self.counted, self.sampled, self.held).map(|(bytes, _)| bytes)
    }
}

/// What a saved baseline says once for all the tests of a binary that were run in one way.
#[derive(Serialize, Deserialize)]
pub struct Heading {
    pub package: String,
    pub binary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(default)]
    pub setup: Setup,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub shared_process: bool,
}

#[derive(Deserialize)]
struct Group {
    about: Heading,
    tests: BTreeMap<Box<str>, Earlier>,
}

/// An entry of a JSON report. The first release wrote nothing after `allocations`.
#[derive(Deserialize)]
struct Reported {
    package: String,
    binary: String,
    test: Box<str>,
    outcome: RowOutcome,
    // Null is allowed but absence is not, or a misspelt field would switch the check off.
    #[serde(deserialize_with = "Option::deserialize")]
    peak_bytes: Option<u64>,
    runs: Option<u32>,
    resident_bytes: Option<u64>,
    allocations: Option<u64>,
    kind: Option<String>,
    counted_bytes: Option<u64>,
    sampled_bytes: Option<u64>,
    held_bytes: Option<u64>,
    kept_bytes: Option<u64>,
    needs_bytes: Option<u64>,
    #[serde(default)]
    peak_is_held: bool,
    #[serde(default)]
    peak_is_sampled: bool,
    #[serde(default)]
    shared_process: bool,
    #[serde(default)]
    setup: Setup,
    #[serde(default)]
    lines: Vec<LineTotal>,
    #[serde(default)]
    kept_lines: Vec<LineTotal>,
}

#[derive(Deserialize)]
struct Contents {
    tests: Option<Vec<Reported>>,
    #[serde(default)]
    processes: Vec<Reported>,
    binaries: Option<Vec<Group>>,
}

pub fn read(path: &Path) -> Result<Baseline> {
    let contents = contents(path).with_context(|| format!("cannot use the baseline {path:?}"))?;
    let (mut binaries, mut setups) = (Interner::default(), Interner::default());
    let mut baseline = Baseline::new();
    for entry in contents
        .tests
        .into_iter()
        .flatten()
        .chain(contents.processes)
    {
        let binary = binaries.intern(Binary {
            package: entry.package,
            name: entry.binary,
            kind: entry.kind,
        });
        let counted = match entry.peak_is_held || entry.peak_is_sampled {
            true => entry.counted_bytes,
            false => entry.peak_bytes,
        };
        // A test that failed may have stopped short of its peak.
        let if_complete =
            |bytes: Option<u64>| bytes.filter(|_| entry.outcome != RowOutcome::Failed);
        let earlier = Earlier {
            counted: if_complete(counted),
            sampled: if_complete(entry.sampled_bytes),
            held: if_complete(entry.held_bytes),
            resident: entry.resident_bytes,
            kept: entry.kept_bytes.unwrap_or(0),
            needs: entry.needs_bytes,
            allocations: counted.and(entry.allocations),
            skipped: entry.outcome == RowOutcome::Skipped,
            lines: entry.lines,
            kept_lines: entry.kept_lines,
            runs: entry.runs.unwrap_or(1),
            setup: setups.intern(entry.setup),
            shared_process: entry.shared_process,
        };
        baseline.insert(
            RowKey {
                test: entry.test,
                binary,
            },
            earlier,
        );
    }
    for Group { about, tests } in contents.binaries.into_iter().flatten() {
        let setup = setups.intern(about.setup);
        let binary = binaries.intern(Binary {
            package: about.package,
            name: about.binary,
            kind: about.kind,
        });
        for (test, mut earlier) in tests {
            (earlier.setup, earlier.shared_process) = (setup.clone(), about.shared_process);
            let binary = binary.clone();
            baseline.insert(RowKey { test, binary }, earlier);
        }
    }
    Ok(baseline)
}

fn contents(path: &Path) -> Result<Contents> {
    const ADVICE: &str = "--save-baseline or `hostalloc report --format json` writes one";
    fn parse<T: DeserializeOwned>(path: &Path) -> Result<T> {
        serde_json::from_reader(open_text(path)?)
            .map_err(|error| anyhow!("{:.200}; {ADVICE}", error.to_string()))
    }

    let facts = path.metadata()?;
    ensure!(
        facts.len() <= MAX_FILE_MIB << 20,
        "it is larger than {MAX_FILE_MIB} MiB"
    );
    let copy = (!facts.is_file()).then(|| copy_of_pipe(path)).transpose()?;
    let path = copy.as_ref().map_or(path, NamedTempFile::path);
    // The first pass keeps nothing, so a file that is cut off costs no memory to refuse.
    let Versioned { version } = parse(path)?;
    ensure!(
        version == u64::from(VERSION),
        other_version(version, VERSION)
    );
    let contents: Contents = parse(path)?;
    if contents.tests.is_none() && contents.binaries.is_none() {
        bail!("it has neither `tests` nor `binaries`; {ADVICE}");
    }
    Ok(contents)
}

fn copy_of_pipe(path: &Path) -> Result<NamedTempFile> {
    let ((sender, opened), path) = (mpsc::channel(), path.to_owned());
    thread::Builder::new().spawn(move || sender.send(File::open(path)))?;
    let pipe =
        (opened.recv_timeout(WRITER_PATIENCE).ok()).context("nothing writes to this pipe")??;
    let mut copy = NamedTempFile::new()?;
    let copied = io::copy(&mut pipe.take((MAX_PIPE_MIB << 20) + 1), &mut copy)?;
    ensure!(
        copied <= MAX_PIPE_MIB << 20,
        "it is no plain file, and has not ended after {MAX_PIPE_MIB} MiB"
    );
    Ok(copy)
}
