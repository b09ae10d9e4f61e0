//! Holds each test's peak against an earlier report.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use hostalloc::__private::budget::labels::Printable;
use serde::Deserialize;

use super::json::VERSION;
use super::page::size;
use super::ranking::{Key, Ranking, Verdict};
use super::read::{Versioned, open_text, other_version};

/// The growth that is let pass is the larger of the two.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tolerance {
    percent: f64,
    bytes: u64,
}

impl Tolerance {
    fn allowed_growth(self, before: u64) -> u64 {
        self.bytes
            .max((before as f64 * self.percent / 100.0) as u64)
    }
}

impl FromStr for Tolerance {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXAMPLES: &str = "write a percentage (10%), a size (16MiB) or both (10%,16MiB)";
        let (mut percent, mut bytes) = (None, None);
        if text.trim() == "0" {
            return Ok(Self::default());
        }
        for part in text.split(',').map(str::trim) {
            let is_repeat = if let Some(number) = part.strip_suffix('%') {
                let number = number.trim().parse().ok();
                let number = number.filter(|number| (0.0..f64::INFINITY).contains(number));
                percent.replace(number.ok_or(EXAMPLES)?).is_some()
            } else if part.ends_with(char::is_alphabetic) {
                let size = hostalloc::__private::parse_size(part.as_bytes());
                bytes.replace(size.ok_or(EXAMPLES)? as u64).is_some()
            } else {
                return Err(EXAMPLES);
            };
            if is_repeat {
                return Err(EXAMPLES);
            }
        }
        Ok(Self {
            percent: percent.unwrap_or_default(),
            bytes: bytes.unwrap_or_default(),
        })
    }
}

#[derive(Deserialize)]
pub struct Baseline {
    version: u64,
    tests: Vec<Earlier>,
}

#[derive(Deserialize)]
struct Earlier {
    package: Box<str>,
    binary: Box<str>,
    test: Box<str>,
    outcome: Verdict,
    // Null is allowed but absence is not, or a misspelt field would switch the check off.
    #[serde(deserialize_with = "Option::deserialize")]
    peak_bytes: Option<u64>,
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Self> {
        let context = || format!("cannot use the baseline {path:?}");
        Self::parse(path).with_context(context)
    }

    fn parse(path: &Path) -> Result<Self> {
        let parsed = serde_json::from_reader::<_, Self>(open_text(path)?);
        let version = match &parsed {
            Ok(baseline) => Some(baseline.version),
            Err(_) => (serde_json::from_reader(open_text(path)?).ok())
                .map(|Versioned { version }| version),
        };
        if let Some(version) = version {
            ensure!(
                version == u64::from(VERSION),
                other_version(version, VERSION)
            );
        }
        parsed.map_err(|error| anyhow!("{error}; `hostalloc report DIR --format json` writes one"))
    }

    pub fn compare<'a>(&self, ranking: &'a Ranking, tolerance: Tolerance) -> Comparison<'a> {
        // A test that failed may have stopped short of its peak.
        let complete = self
            .tests
            .iter()
            .filter(|test| test.outcome != Verdict::Failed);
        let peaks: HashMap<_, _> = complete
            .filter_map(|test| {
                Some((
                    (&*test.package, &*test.binary, &*test.test),
                    test.peak_bytes?,
                ))
            })
            .collect();
        let mut comparison = Comparison {
            compared: 0,
            grown: Vec::new(),
        };
        for (key, runs) in &ranking.tests {
            let before = peaks.get(&(&*key.binary.package, &*key.binary.name, &*key.test));
            if let (Some(&before), Some(now)) = (before, runs.peak_bytes()) {
                comparison.compared += 1;
                if now.saturating_sub(before) > tolerance.allowed_growth(before) {
                    comparison.grown.push(Growth { key, before, now });
                }
            }
        }
        (comparison.grown).sort_by_key(|growth| std::cmp::Reverse(growth.now - growth.before));
        comparison
    }
}

pub struct Comparison<'a> {
    /// Tests that have a peak in both reports.
    pub compared: usize,
    /// The largest growth first.
    pub grown: Vec<Growth<'a>>,
}

pub struct Growth<'a> {
    pub key: &'a Key,
    pub before: u64,
    pub now: u64,
}

impl fmt::Display for Comparison<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (grown, compared) = (self.grown.len(), self.compared);
        write!(f, "{grown} of {compared} tests grew past the tolerance")?;
        if let Some(Growth { key, before, now }) = self.grown.first() {
            let (test, before, now) = (Printable(&key.test), size(*before), size(*now));
            write!(f, ", most of all {test}: from {before} to {now}")?;
        }
        Ok(())
    }
}
