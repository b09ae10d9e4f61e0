//! The settings: read from the environment once, without allocating.

mod aliases;
mod table;
#[cfg(test)]
mod tests;
mod values;

use std::sync::OnceLock;
use std::time::Duration;

use crate::os::{self, Text, env};
pub use table::{Setting, TABLE};
pub use values::{Amount, BackendChoice, Folder, FreeMemory, OnMisuse, OnSkip, parse_size};

/// Set, to the test's name, in the child process that runs an isolated test.
pub const CHILD_VARIABLE: &str = "HOSTALLOC_CHILD";
/// Tells a child process where its channel is.
pub const CHANNEL_VARIABLE: &str = "HOSTALLOC_CHANNEL";
/// Set by the runner: the file in which it takes the records of the tests that share a process.
#[cfg(feature = "macros")]
pub const INBOX_VARIABLE: &str = "__HOSTALLOC_INBOX";

const PREFIX: &[u8] = b"HOSTALLOC_";
const BAD_SETTING_STATUS: i32 = 2;

/// One field for each row of [`TABLE`], which documents it and gives its default.
#[expect(missing_docs)]
#[derive(Default)]
pub struct Settings {
    pub limit: Amount,
    pub threshold: usize,
    pub free_memory: FreeMemory,
    pub check: bool,
    pub fill: Option<u8>,
    pub fill_freed: Option<u8>,
    pub on_misuse: OnMisuse,
    pub test_limit: Amount,
    pub on_skip: OnSkip,
    pub shared_limit: Option<Amount>,
    pub shared_dir: Folder,
    pub wait: Duration,
    pub report: Folder,
    pub sites: bool,
    pub backend: BackendChoice,
    pub pinned_idle: usize,
    sources: [Option<&'static str>; TABLE.len()],
}

/// The process's settings. A bad value ends the process.
#[inline]
pub fn get() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    SETTINGS.get_or_init(|| {
        let settings = Settings::read(env::get).unwrap_or_else(|bad| {
            os::say(format_args!("{bad}"));
            os::exit_now(BAD_SETTING_STATUS)
        });
        env::for_each_name(warn_if_unknown);
        settings
    })
}

impl Settings {
    /// Reads the variables that `lookup` gives.
    pub fn read(lookup: impl Fn(&str) -> Option<env::Value>) -> Result<Self, BadValue> {
        let mut settings = Self::default();
        for setting in &TABLE {
            settings.apply(
                setting,
                None,
                Some(Text::concat(&[setting.default.as_bytes()])),
            )?;
            settings.apply(setting, Some(setting.name), lookup(setting.name))?;
        }
        aliases::apply(&mut settings, lookup)?;
        Ok(settings)
    }

    /// The variable that gave the setting `name` its value, unless that is the default.
    pub fn source(&self, name: &str) -> Option<&'static str> {
        self.sources[row(name)?]
    }

    fn apply(
        &mut self,
        setting: &Setting,
        source: Option<&'static str>,
        raw: Option<env::Value>,
    ) -> Result<(), BadValue> {
        let Some(raw) = raw else { return Ok(()) };
        let value = values::clean(raw.as_bytes());
        if value.is_empty() {
            return Ok(());
        }
        let parsed = if raw.is_cut_off() {
            Err("is too long")
        } else {
            (setting.parse)(self, value)
        };
        parsed.map_err(|problem| BadValue {
            variable: source.unwrap_or(setting.name),
            value: Text::concat(&[value]),
            problem,
            example: setting.example,
        })?;
        if let Some(row) = row(setting.name) {
            self.sources[row] = source;
        }
        Ok(())
    }
}

fn row(name: &str) -> Option<usize> {
    TABLE.iter().position(|setting| setting.name == name)
}

/// A variable that cannot be understood.
#[derive(Debug)]
pub struct BadValue {
    variable: &'static str,
    value: Text<48>,
    problem: &'static str,
    example: &'static str,
}

impl std::fmt::Display for BadValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            variable,
            value,
            problem,
            example,
        } = self;
        write!(
            f,
            "{variable}={value:?} {problem}; for example, {variable}={example}"
        )
    }
}

fn warn_if_unknown(name: &[u8]) {
    let is_ours = name
        .get(..PREFIX.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(PREFIX));
    let mut known = TABLE
        .iter()
        .map(|setting| setting.name)
        .chain([CHILD_VARIABLE, CHANNEL_VARIABLE]);
    if is_ours && !known.any(|known| known.as_bytes() == name) {
        os::say(format_args!(
            "warning: {} is not a setting and has no effect",
            name.escape_ascii()
        ));
    }
}
