//! An earlier JSON report, read back.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use crate::report::json::VERSION;
use crate::report::lines::LineTotal;
use crate::report::ranking::{Binary, RowKey};
use crate::report::read::{Versioned, open_text, other_version};
use crate::report::runs::{RowOutcome, Setup};

pub type Baseline = HashMap<RowKey, Earlier>;

/// What the baseline says of one test. The first release wrote nothing after `allocations`.
#[derive(Deserialize)]
pub struct Earlier {
    package: String,
    binary: String,
    test: Box<str>,
    pub outcome: RowOutcome,
    // Null is allowed but absence is not, or a misspelt field would switch the check off.
    #[serde(deserialize_with = "Option::deserialize")]
    pub peak_bytes: Option<u64>,
    pub resident_bytes: Option<u64>,
    pub allocations: Option<u64>,
    pub held_bytes: Option<u64>,
    pub needs_bytes: Option<u64>,
    #[serde(default)]
    pub peak_is_held: bool,
    #[serde(default)]
    pub setup: Setup,
    #[serde(default)]
    pub lines: Vec<LineTotal>,
}

impl Earlier {
    pub fn counted_bytes(&self) -> Option<u64> {
        self.peak_bytes.filter(|_| !self.peak_is_held)
    }

    fn key(&self) -> RowKey {
        RowKey {
            test: self.test.clone(),
            binary: Rc::new(Binary {
                package: self.package.clone(),
                name: self.binary.clone(),
            }),
        }
    }
}

#[derive(Deserialize)]
struct Report {
    version: u64,
    tests: Vec<Earlier>,
    #[serde(default)]
    processes: Vec<Earlier>,
}

pub fn read(path: &Path) -> Result<Baseline> {
    let report = parse(path).with_context(|| format!("cannot use the baseline {path:?}"))?;
    let entries = report.tests.into_iter().chain(report.processes);
    Ok(entries.map(|entry| (entry.key(), entry)).collect())
}

fn parse(path: &Path) -> Result<Report> {
    let parsed = serde_json::from_reader::<_, Report>(open_text(path)?);
    let version = match &parsed {
        Ok(report) => Some(report.version),
        // A pipe cannot be read twice.
        Err(_) if !path.is_file() => None,
        Err(_) => {
            (serde_json::from_reader(open_text(path)?).ok()).map(|Versioned { version }| version)
        }
    };
    if let Some(version) = version {
        ensure!(
            version == u64::from(VERSION),
            other_version(version, VERSION)
        );
    }
    parsed.map_err(|error| anyhow!("{error}; `hostalloc report --format json` writes one"))
}
