//! What the user wrote for Cargo and the harness.

use std::ffi::OsString;
use std::fs;

use super::Workspace;

/// Arguments that leave no test out, and whether each takes a value.
const SELECT_NOTHING: [(&str, bool); 25] = [
    ("--", false),
    ("--all", false),
    ("--all-features", false),
    ("--color", true),
    ("--config", true),
    ("--features", true),
    ("--frozen", false),
    ("--include-ignored", false),
    ("--jobs", true),
    ("--locked", false),
    ("--manifest-path", true),
    ("--no-capture", false),
    ("--no-fail-fast", false),
    ("--nocapture", false),
    ("--offline", false),
    ("--profile", true),
    ("--quiet", false),
    ("--release", false),
    ("--target", true),
    ("--target-dir", true),
    ("--test-threads", true),
    ("--workspace", false),
    ("-j", true),
    ("-q", false),
    ("-r", false),
];

#[derive(Clone, Copy)]
pub struct Arguments<'a>(pub &'a [OsString]);

impl<'a> Arguments<'a> {
    fn for_cargo(self) -> impl Iterator<Item = &'a str> {
        let words = self.0.iter().map(|word| word.to_str().unwrap_or_default());
        words.take_while(|&word| word != "--")
    }

    pub fn has(self, flag: &str) -> bool {
        self.for_cargo().any(|word| word == flag)
    }

    pub fn values(self, option: &str) -> Vec<&'a str> {
        let (mut words, mut values) = (self.for_cargo(), Vec::new());
        while let Some(word) = words.next() {
            match word.strip_prefix(option) {
                Some("") => values.extend(words.next()),
                Some(rest) => values.extend(rest.strip_prefix('=')),
                None => {}
            }
        }
        values
    }

    /// As its folder is named.
    pub fn profile(self, option: &str) -> &'a str {
        match self.values(option).pop() {
            Some("dev" | "test") => "debug",
            Some("bench") => "release",
            Some(other) => other,
            None if self.has("--release") || self.has("-r") => "release",
            None => "debug",
        }
    }

    pub fn select_everything(self, workspace: &Workspace) -> bool {
        let mut words = self.0.iter().map(|word| word.to_string_lossy());
        while let Some(word) = words.next() {
            let name = word.split('=').next().unwrap_or_default();
            match SELECT_NOTHING.iter().find(|(known, _)| *known == name) {
                Some((_, true)) if name == word => drop(words.next()),
                Some(_) => {}
                None => return false,
            }
        }
        self.has("--workspace") || self.has("--all") || workspace.all_are_default_members()
    }

    /// The runner that `--config` gives `triple`.
    pub fn runner(self, triple: &str) -> Option<toml::Value> {
        self.values("--config").iter().rev().find_map(|value| {
            let text = fs::read_to_string(value).unwrap_or(value.to_string());
            let table: toml::Table = text.parse().ok()?;
            table.get("target")?.get(triple)?.get("runner").cloned()
        })
    }
}
