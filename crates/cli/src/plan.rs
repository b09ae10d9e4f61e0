//! What the front tells its watchers.

use std::path::PathBuf;

use hostalloc::__private::{resolve, settings};
use hostalloc_protocol::{Limit, TestId};
use serde::{Deserialize, Serialize};

use crate::cargo::Runners;
use crate::config::Config;
use crate::options::UNLIMITED;

/// Holds the run's folder.
pub const RUN_VARIABLE: &str = "__HOSTALLOC_RUN";
pub const LIMIT_VARIABLE: &str = "HOSTALLOC_TEST_LIMIT";
/// What records give as a doc test's binary.
pub const DOC_TESTS: &str = "doc-tests";
/// Begins the name of a [`Roster`]'s file.
pub const ROSTER_PREFIX: &str = "roster-";
/// As libtest and `cargo test` exit.
pub const TESTS_FAILED: u8 = 101;

/// The command that the user gave.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Runner {
    #[default]
    Test,
    Nextest,
    Run,
}

impl Runner {
    /// As records have it.
    pub fn word(self) -> &'static str {
        match self {
            Self::Test => "hostalloc test",
            Self::Nextest => "hostalloc nextest",
            Self::Run => "hostalloc run",
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    pub runner: Runner,
    pub profile: Option<String>,
    pub limit: Option<usize>,
    pub needs: Option<usize>,
    pub name: Option<String>,
    pub isolate: bool,
    pub per_binary: bool,
    pub no_rerun: bool,
    pub config: Config,
    /// The folder that outlives the run.
    pub store: PathBuf,
    /// `HOSTALLOC_REPORT`, made absolute.
    pub report: Option<PathBuf>,
    pub runners: Runners,
    pub has_baseline: bool,
    pub saves_baseline: bool,
    /// The binaries whose tests had a process each in the baseline, one after another.
    pub isolated_by_baseline: Vec<TestId>,
    /// The binaries that were one test in the baseline.
    pub whole_by_baseline: Vec<TestId>,
}

/// All the tests that a binary has. It is a file in the run's folder, for `--save-baseline`.
#[derive(Serialize, Deserialize)]
pub struct Roster {
    pub binary: TestId,
    pub kind: Option<String>,
    pub tests: Vec<String>,
}

/// What applies to one test.
#[derive(Clone, Default, PartialEq)]
pub struct Terms {
    pub limit: Option<Limit>,
    /// Something more specific took the place of [`LIMIT_VARIABLE`].
    pub overrides_variable: bool,
    pub needs: Option<usize>,
    pub is_isolated: bool,
}

impl Plan {
    /// The most specific wins.
    pub fn terms(&self, id: &TestId) -> Terms {
        // An entry for a command's `--name` serves each of its cases that has none of its own.
        let by_name = || self.config.entry(&id.with_test(self.name.as_ref()?));
        let entry = self.config.entry(id).or_else(by_name);
        let file = self.config.path.display();
        let settings = settings::get();
        let limit = |bytes, source| Limit { bytes, source };
        let specific = entry
            .and_then(|entry| Some(limit(entry.limit?, format!("{file}:{}", entry.line))))
            .or_else(|| Some(limit(self.limit?, "--limit".into())));
        let by_variable = || {
            let bytes = resolve(settings.test_limit).unwrap_or(UNLIMITED);
            Some(limit(bytes, settings.source(LIMIT_VARIABLE)?.into()))
        };
        Terms {
            overrides_variable: specific.is_some(),
            limit: (specific.or_else(by_variable))
                .or_else(|| Some(limit(self.config.limit?, file.to_string())))
                .filter(|limit| limit.bytes != UNLIMITED),
            needs: (entry.and_then(|entry| entry.needs).or(self.needs)).filter(|&bytes| bytes > 0),
            is_isolated: entry
                .and_then(|entry| entry.isolate)
                .unwrap_or(self.isolate || has_binary(&self.isolated_by_baseline, id)),
        }
    }

    /// Whether the binary of `id` is one test.
    pub fn watches_whole(&self, id: &TestId) -> bool {
        let mut entries = self
            .config
            .entries
            .iter()
            .filter(|entry| entry.matches_binary(id));
        entries.find_map(|entry| entry.per_binary).unwrap_or(
            self.per_binary || (!self.isolate && has_binary(&self.whole_by_baseline, id)),
        )
    }

    /// Whether some test of the binary of `id` may need a batch of its own.
    pub fn may_divide(&self, id: &TestId) -> bool {
        let mut entries = self
            .config
            .entries
            .iter()
            .filter(|entry| entry.matches_binary(id));
        self.isolate
            || has_binary(&self.isolated_by_baseline, id)
            || entries.any(|entry| entry.needs.is_some() || entry.isolate == Some(true))
    }
}

fn has_binary(binaries: &[TestId], id: &TestId) -> bool {
    (binaries.iter()).any(|it| (&it.package, &it.binary) == (&id.package, &id.binary))
}
