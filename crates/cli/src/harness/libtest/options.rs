//! The options that the user gave libtest.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::num::NonZero;
use std::{env, thread};

use super::Dialect;

#[derive(Default)]
pub struct Options {
    /// The filters, and the options that go with them.
    pub selection: Vec<String>,
    pub runs_ignored: bool,
    pub is_live: bool,
    pub shows_output: bool,
    pub is_terse: bool,
    pub has_colour: bool,
    pub threads: usize,
    /// Whether they were given as an argument.
    pub names_threads: bool,
}

impl Options {
    /// Fails with the first argument that only libtest itself can honour.
    pub fn parse(arguments: &[OsString], dialect: Dialect) -> Result<Self, String> {
        let mut options = Self {
            is_live: env::var_os("RUST_TEST_NOCAPTURE").is_some_and(|value| value != "0"),
            ..Self::default()
        };
        let by_variable = env::var("RUST_TEST_THREADS")
            .ok()
            .filter(|_| dialect == Dialect::Libtest);
        let (mut threads, mut colour) = (by_variable, None);
        let mut words = arguments
            .iter()
            .map(|word| word.to_string_lossy().into_owned());
        while let Some(word) = words.next() {
            let (name, joined) = match word.split_once('=') {
                Some((name, value)) if name.starts_with("--") => (name, Some(value.to_owned())),
                _ => (&*word, None),
            };
            let mut value = || joined.clone().or_else(|| words.next()).ok_or(word.clone());
            match name {
                "--nocapture" | "--no-capture" => options.is_live = true,
                "--show-output" => options.shows_output = true,
                "--quiet" | "-q" => options.is_terse = true,
                "--test" => options.selection.push(word),
                "--test-threads" => (threads, options.names_threads) = (Some(value()?), true),
                "--format" => match &*value()? {
                    "pretty" => options.is_terse = false,
                    "terse" => options.is_terse = true,
                    other => return Err(format!("--format {other}")),
                },
                "--color" => match &*value()? {
                    "auto" => colour = None,
                    "always" => colour = Some(true),
                    "never" => colour = Some(false),
                    other => return Err(format!("--color {other}")),
                },
                "--skip" => options.selection.push(format!("--skip={}", value()?)),
                "--ignored" | "--include-ignored" => {
                    options.runs_ignored = true;
                    options.selection.push(word);
                }
                "--exact" => options.selection.push(word),
                _ if name.starts_with('-') => return Err(word),
                _ => options.selection.push(word),
            }
        }
        let threads: NonZero<usize> = match threads {
            Some(text) => text.parse().map_err(|_| format!("--test-threads {text}"))?,
            None => thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN),
        };
        options.threads = threads.get();
        options.has_colour = colour.unwrap_or(!options.is_live && io::stdout().is_terminal());
        Ok(options)
    }
}
