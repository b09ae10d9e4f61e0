//! What the front tells its watchers.

use std::path::PathBuf;

use hostalloc::__private::{resolve, settings};
use hostalloc_protocol::TestId as Key;
use serde::{Deserialize, Serialize};

use super::options::UNLIMITED;
use super::peaks::Peaks;
use crate::cargo::Runners;
use crate::config::Config;

/// Holds the run's folder.
pub const RUN_VARIABLE: &str = "__HOSTALLOC_RUN";
pub const LIMIT_VARIABLE: &str = "HOSTALLOC_TEST_LIMIT";
pub const BUDGET_VARIABLE: &str = "HOSTALLOC_SHARED_LIMIT";
/// What records give as a doc test's binary.
pub const DOC_TESTS: &str = "doc-tests";

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Test,
    Nextest,
    Run,
}

impl Mode {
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
    pub mode: Mode,
    pub profile: Option<String>,
    pub limit: Option<usize>,
    /// The option or file that the front passed on as [`BUDGET_VARIABLE`].
    pub budget_source: Option<String>,
    pub needs: Option<usize>,
    pub name: Option<String>,
    pub per_binary: bool,
    pub no_rerun: bool,
    pub config: Config,
    pub peaks: Peaks,
    /// `HOSTALLOC_REPORT`, made absolute.
    pub report: Option<PathBuf>,
    pub runners: Runners,
}

/// What applies to one test.
#[derive(Default)]
pub struct Terms {
    pub limit: Option<Limit>,
    /// Something more specific took the place of [`LIMIT_VARIABLE`].
    pub overrides_variable: bool,
    pub needs: Option<usize>,
    pub last_peak: Option<usize>,
}

pub struct Limit {
    pub bytes: usize,
    pub source: String,
}

impl Plan {
    /// The most specific wins.
    pub fn terms(&self, key: &Key) -> Terms {
        let entry = self.config.entry([&key.package, &key.binary, &key.test]);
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
            last_peak: self.peaks.get(key),
        }
    }

    /// A test knows the budget only as a variable, which the user may never have typed.
    pub fn name_the_budgets_source(&self, reason: &mut String) {
        if let Some(source) = &self.budget_source {
            *reason = reason.replace(BUDGET_VARIABLE, source);
        }
    }

    pub fn watches_whole(&self, key: &Key) -> bool {
        let names = [&*key.package, &key.binary, ""];
        let mut entries = self.config.entries.iter();
        self.per_binary || entries.any(|entry| entry.per_binary && entry.matches(names))
    }
}
