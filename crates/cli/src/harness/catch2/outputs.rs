//! The user's reporters: which a process has, and which hostalloc writes in their place.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::console::Console;
use super::ledger::{Ledger, Row};
use super::options::{Options, Reporter, Target};
use super::results::{self, Heading};
use crate::harness::cpp::{Progress, shows_colour};
use crate::terminal::print;

/// Those that hostalloc can write from the XML.
const KNOWN: [&str; 3] = ["console", "xml", "junit"];

pub struct Outputs {
    version: u8,
    reporters: Vec<Reporter>,
    /// The user's `--out`.
    default: Option<OsString>,
    /// Whether the user has asked for colour or against it.
    colour: Option<bool>,
    least_seconds: f64,
    /// Holds back a JUnit report that is meant for a stream, until it is known to be whole.
    held_junit: PathBuf,
    started: SystemTime,
}

impl Outputs {
    pub fn new(options: &Options, version: u8, progress: &Progress) -> Self {
        let least_seconds = match options.text("--durations") {
            Some(word) if ["y", "yes", "1", "true", "on"].contains(&&*word.to_lowercase()) => {
                Some(0.0)
            }
            Some(_) => None,
            None => options
                .text("--min-duration")
                .and_then(|it| it.parse().ok()),
        };
        let colour = options
            .text("--use-colour")
            .or(options.text("--colour-mode"));
        Self {
            version,
            reporters: options.reporters(version),
            default: options.values("--out").last().map(Into::into),
            colour: match colour.as_deref() {
                Some("yes" | "ansi") => Some(true),
                Some("no" | "none") => Some(false),
                _ => None,
            },
            least_seconds: least_seconds.unwrap_or(f64::INFINITY),
            held_junit: progress.fresh_path("junit"),
            started: SystemTime::now(),
        }
    }

    /// A reporter that version 2 would have to have in place of the XML one.
    pub fn obstacle(&self) -> Option<&str> {
        let mut names = self.reporters.iter().map(|reporter| &*reporter.name);
        names.find(|name| self.version == 2 && !KNOWN.contains(name))
    }

    pub fn wants_xml(&self) -> bool {
        self.reporters.iter().any(|reporter| reporter.name == "xml")
    }

    /// The XML has times only on request. Version 2's JUnit reporter would have had them.
    fn asks_for_times(&self) -> bool {
        self.version == 2 && !self.wants_xml()
    }

    /// The user's options that [`Self::attach`] overrides, besides `--reporter` and `--out`.
    pub fn replaced(&self) -> &'static [&'static str] {
        if self.asks_for_times() {
            &["--durations"]
        } else {
            &[]
        }
    }

    fn console(&self, target: &Target) -> Console {
        Console {
            has_colour: self
                .colour
                .unwrap_or(*target == Target::Out && shows_colour()),
            least_seconds: self.least_seconds,
        }
    }

    /// Gives `command` its reporters, one of which writes to `pipe`. Returns the consoles that it lacks.
    pub fn attach(
        &self,
        command: &mut Command,
        pipe: &str,
        is_first: bool,
        progress: &Progress,
    ) -> Vec<(Console, Target)> {
        let consoles = self.reporters.iter().filter(|it| it.name == "console");
        let consoles = consoles.filter(|_| self.version == 2 || !is_first);
        let consoles = consoles
            .map(|it| (self.console(&it.target), it.target.clone()))
            .collect();
        if self.version == 2 {
            command.args(["--reporter", "xml", "--out", pipe]);
            command.args(self.asks_for_times().then_some("--durations=yes"));
            return consoles;
        }
        for reporter in self.reporters.iter().filter(|_| !progress.is_settled.get()) {
            let spec = match (&*reporter.name, &reporter.target) {
                ("xml", _) => None,
                ("junit", Target::Out | Target::Err) if is_first => {
                    Some(reporter.writing_to(self.held_junit.as_ref()))
                }
                ("junit" | "console", _) if !is_first => None,
                // hostalloc cannot join such files, so each process has its own.
                (_, Target::File(path)) if progress.batches.get() > 1 => {
                    let mut extension = OsString::from(progress.batches.get().to_string());
                    extension.extend(
                        path.extension()
                            .into_iter()
                            .flat_map(|it| [".".as_ref(), it]),
                    );
                    Some(reporter.writing_to(path.with_extension(extension).as_ref()))
                }
                _ => reporter.spec.clone().map(Into::into),
            };
            command.args(
                spec.into_iter()
                    .flat_map(|spec| ["--reporter".into(), spec]),
            );
        }
        command.args(
            self.default
                .iter()
                .flat_map(|path| ["--out".as_ref(), &**path]),
        );
        command.args(["--reporter", &format!("xml::out={pipe}")]);
        consoles
    }

    /// Writes what no process has. `is_untouched` if the user's own command was the only one.
    pub fn write(
        &self,
        ledger: &Ledger,
        rows: &[Row],
        name: &str,
        is_untouched: bool,
    ) -> Result<()> {
        let own = ledger.own_counts().filter(|_| is_untouched);
        // A client's `main` may have chosen a reporter of its own, or have run no test at all.
        let is_foreign = is_untouched && own.is_none() && ledger.head.is_empty();
        let first_output = ledger
            .first_output
            .as_deref()
            .unwrap_or(ledger.tail.as_bytes());
        for Reporter {
            name: kind, target, ..
        } in &self.reporters
        {
            let has_written = is_untouched && self.version > 2;
            match &**kind {
                "junit" if has_written && !matches!(target, Target::File(_)) => {
                    send(target, false, &|out| {
                        out.write_all(&fs::read(&self.held_junit).unwrap_or_default())
                    })
                }
                "junit" | "console" if has_written => Ok(()),
                _ if is_foreign && first_output.is_empty() || !KNOWN.contains(&&**kind) => Ok(()),
                _ if is_foreign || (kind == "xml" && is_untouched) => {
                    send(target, false, &|out| out.write_all(first_output))
                }
                "xml" => send(target, false, &|out| {
                    results::write_xml(&ledger.head, self.version, rows, out)
                }),
                "junit" => {
                    let heading = Heading {
                        name,
                        seed: ledger.seed(),
                        assertions: own.map(|(_, assertions)| assertions.total()),
                        started: self.started,
                    };
                    send(target, false, &|out| {
                        results::write_junit(&heading, rows, out)
                    })
                }
                _ => {
                    let cases = own.map_or_else(|| results::count(rows).0, |(cases, _)| cases);
                    let totals = self.console(target).totals(cases, own.map(|it| it.1));
                    let held = if matches!(target, Target::File(_)) {
                        &*ledger.console
                    } else {
                        ""
                    };
                    send(target, self.version > 2, &|out| {
                        write!(out, "{held}{totals}")
                    })
                }
            }?;
        }
        Ok(())
    }
}

fn send(
    target: &Target,
    appends: bool,
    write: &dyn Fn(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let to_file = |path| {
        let mut options = File::options();
        options
            .create(true)
            .write(true)
            .append(appends)
            .truncate(!appends);
        let mut file = BufWriter::new(options.open(path)?);
        write(&mut file).and_then(|()| file.flush())
    };
    match target {
        Target::Out => print(write),
        Target::Err => write(&mut io::stderr()).context("cannot write to standard error"),
        Target::File(path) => {
            to_file(path).with_context(|| format!("cannot write the results to {path:?}"))
        }
    }
}
