//! A Catch2 program under `hostalloc run`, followed through its XML reporter.

mod case;
mod console;
mod ledger;
mod list;
mod options;
mod outputs;
mod reader;
mod results;
mod stream;

#[cfg(fuzzing)]
pub mod fuzzing {
    pub use super::{case::Case, list::*, stream::*};
}

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::process::{Command, ExitCode, ExitStatus};
use std::rc::Rc;
use std::{env, fs, io};

use anyhow::{Context, Result};
use hostalloc::__private::budget::labels::Printable;
use hostalloc_protocol::TestId;
use hostalloc_protocol::judge::Report;

use super::command;
use super::cpp::tally::Tally;
use super::cpp::{Lone, Progress, xml};
use crate::sampling::Attribution;
use crate::supervise::harness::{Harness, Launch, Listed, Manner, News, Selection};
use crate::supervise::supervise;
use crate::terminal::warn;
use crate::watcher::Watcher;
use ledger::Ledger;
use list::Entry;
use options::{Options, SPEC};
use outputs::Outputs;
use reader::{Pipe, Piped};

const MARKS: Attribution = Attribution::Marks {
    start: "<TestCase name=\"",
    end: "<OverallResult ",
};
/// Beyond this many cases, a spec for each costs more than a second listing.
const MOST_NAMED: usize = 2000;
/// The options that choose cases, and the variables with which Bazel does.
const CHOICE: [&str; 4] = [SPEC, "--input-file", "--shard-count", "--shard-index"];
const BAZELS_CHOICE: [&str; 3] = [
    "TESTBRIDGE_TEST_ONLY",
    "TEST_SHARD_INDEX",
    "TEST_TOTAL_SHARDS",
];

pub fn run(watcher: &Watcher, version: u8) -> Result<ExitCode> {
    let options = Options::parse(watcher.arguments());
    if options.runs_no_test() {
        return watcher.step_aside(&mut watcher.command());
    }
    let progress = Rc::new(Progress::new(watcher).context("cannot make a folder")?);
    let outputs = Outputs::new(&options, version, &progress);
    if let Some(reporter) = outputs.obstacle() {
        let (name, reporter) = (watcher.binary().binary, Printable(reporter));
        warn(format_args!(
            "{name} is watched whole, as Catch2 2 cannot report its cases beside `-r {reporter}`"
        ));
        return command::run(watcher);
    }
    let ledger = Ledger {
        first_output: outputs.wants_xml().then(Vec::new),
        ..Ledger::default()
    };
    let mut program = Catch2 {
        watcher,
        version,
        is_named_case: watcher.plan.name.is_some() && options.selects_one_case(),
        options,
        outputs,
        progress,
        ledger: Rc::new(ledger.into()),
        entries: None,
        all: None,
        namesakes: HashMap::new(),
    };
    let mut tally = Tally::new(watcher);
    let conclusion = supervise(watcher, &mut program, &mut tally)?;
    program.progress.note_interruption(&conclusion, &mut tally);
    program.sum_up(&mut tally)?;
    Ok(program.progress.exit(&conclusion, &tally))
}

struct Catch2<'a> {
    watcher: &'a Watcher,
    version: u8,
    options: Options,
    outputs: Outputs,
    progress: Rc<Progress>,
    ledger: Rc<RefCell<Ledger>>,
    /// Under `--name`, a command that selects one case is one test of that name.
    is_named_case: bool,
    /// The cases of the user's command, once they have been listed.
    entries: Option<Vec<Entry>>,
    /// Every case of the program, if that is known.
    all: Option<Vec<String>>,
    /// For a case that shares its name with one that has run: a name of its own, and the shared one.
    namesakes: HashMap<String, String>,
}

impl Catch2<'_> {
    fn is_one_test(&self) -> bool {
        self.is_named_case || self.progress.is_unheard.get()
    }

    /// With no reporter, and with the seed of the first process, which decides the order and the shards.
    fn unreported(&self, dropped: &[&str], first: &[&OsStr]) -> Command {
        let (mut command, seed) = (self.watcher.command(), self.ledger.borrow().seed());
        let mut dropped = [dropped, &["--reporter", "--out"]].concat();
        dropped.extend(seed.is_some().then_some("--rng-seed"));
        // Ours come first, since a word after a client's own option may be a spec, which then only
        // narrows the last of ours.
        command.args(first).args(self.options.without(&dropped));
        command.args(seed.map(|seed| format!("--rng-seed={seed}")));
        if self.version > 2 {
            command.env_remove("XML_OUTPUT_FILE");
        }
        command
    }

    /// For the cases that hostalloc chooses with the arguments `choice`.
    fn for_choice(&self, dropped: &[&str], choice: &[&OsStr]) -> Command {
        let mut command = self.unreported(&[&CHOICE, dropped].concat(), choice);
        BAZELS_CHOICE
            .iter()
            .for_each(|name| _ = command.env_remove(name));
        command
    }

    /// Whether the user has chosen cases. Otherwise the command runs all that are not hidden.
    fn has_choice(&self) -> bool {
        self.options.may_have_specs()
            || CHOICE.iter().any(|name| self.options.has(name))
            || BAZELS_CHOICE.iter().any(|name| env::var_os(name).is_some())
    }

    fn load_entries(&mut self) -> io::Result<()> {
        let ask = |command| list::ask(command, self.version, &self.progress);
        let entries = ask(self.unreported(&["--verbosity"], &[]))?;
        if !self.has_choice() {
            self.all = Some(entries.iter().map(|entry| entry.name.clone()).collect());
        } else if entries.len() > MOST_NAMED || entries.iter().any(|it| list::is_inexact(&it.name))
        {
            let all = ask(self.for_choice(&["--verbosity"], &["*".as_ref()]))?;
            self.all = Some(all.into_iter().map(|entry| entry.name).collect());
        }
        self.entries = Some(entries);
        Ok(())
    }

    fn select(&mut self, cases: &HashSet<String>) -> io::Result<Command> {
        if self.entries.is_none() {
            self.load_entries()?;
        }
        let path = self.progress.fresh_path("specs");
        fs::write(
            &path,
            list::specs(cases, self.all.as_deref(), self.has_choice()),
        )?;
        let (own, choice) = (
            ["--allow-running-no-tests"],
            ["--input-file".as_ref(), path.as_os_str()],
        );
        let mut command = self.for_choice(&[&own, self.outputs.replaced()].concat(), &choice);
        // Otherwise a batch of skips would count as a failure.
        command.args(own.iter().filter(|_| self.version > 2));
        Ok(command)
    }

    fn sum_up(&mut self, tally: &mut Tally) -> Result<()> {
        let mut ledger = self.ledger.borrow_mut();
        let is_untouched = self.progress.is_untouched(tally);
        if self.progress.batches.get() == 0 {
            return Ok(());
        }
        if self.is_named_case
            && let Some(((case, _), _)) = ledger.cases.last()
        {
            tally.rename(&self.progress.command_name, case);
        }
        for (own, shared) in &self.namesakes {
            tally.rename(own, shared);
        }
        let name = self.options.text("--name");
        let name = name.unwrap_or_else(|| self.watcher.binary().binary);
        let entries = self.entries.as_deref().unwrap_or_default();
        let rows = match is_untouched && self.version > 2 {
            true => Vec::new(),
            false => ledger.take_rows(entries, tally, &name),
        };
        self.outputs.write(&ledger, &rows, &name, is_untouched)
    }
}

impl Harness for Catch2<'_> {
    fn binary(&self) -> TestId {
        self.watcher.binary()
    }

    fn manner(&self) -> Manner {
        Manner {
            lists_cheaply: self.is_named_case,
            ..self.progress.manner()
        }
    }

    fn list(&mut self) -> io::Result<Vec<Listed>> {
        if self.is_one_test() {
            return Ok(vec![Listed::named(&self.progress.command_name)]);
        }
        if self.entries.is_none() {
            self.load_entries()?;
        }
        let mut begun = HashMap::<_, usize>::new();
        let ledger = self.ledger.borrow();
        (ledger.cases.keys()).for_each(|(name, _)| *begun.entry(&**name).or_default() += 1);
        // Catch2 selects these together. Each gets a process, so that they cannot end the others'.
        let mut spellings = HashMap::<_, HashSet<_>>::new();
        for Entry { name, .. } in self.entries.iter().flatten() {
            (spellings.entry(name.to_ascii_lowercase()).or_default()).insert(name);
        }
        let mut listed = Vec::new();
        for Entry { name, .. } in self.entries.iter().flatten() {
            listed.push(match begun.get_mut(&**name) {
                Some(0) => {
                    let own = format!("{name} #2");
                    self.namesakes.insert(own.clone(), name.clone());
                    Listed {
                        is_isolated: true,
                        ..Listed::named(own)
                    }
                }
                count => {
                    count.into_iter().for_each(|count| *count -= 1);
                    Listed {
                        is_isolated: spellings[&name.to_ascii_lowercase()].len() > 1,
                        ..Listed::named(name)
                    }
                }
            });
        }
        Ok(listed)
    }

    fn launch(&mut self, selection: &Selection<'_>) -> io::Result<Launch> {
        let real = |test: &str| self.namesakes.get(test).map_or(test, |it| it).to_owned();
        let (expected, lone): (Option<HashSet<_>>, _) = match selection {
            _ if self.is_one_test() => (
                None,
                self.is_named_case.then_some(&*self.progress.command_name),
            ),
            Selection::Everything => (None, None),
            Selection::Part { tests, .. } => {
                (Some(tests.iter().map(|it| real(it)).collect()), None)
            }
            Selection::Alone(test) => (Some([real(test)].into()), Some(*test)),
        };
        let (lone, is_settled) = (lone.map(Lone::new), self.progress.is_settled.get());
        // Cases that share a name would look like one case that runs twice.
        let early =
            Vec::from_iter((lone.is_none() && self.entries.is_some()).then_some(News::Repetition));
        let (pipe, is_first) = (Pipe::new()?, expected.is_none() && !is_settled);
        let mut command = match &expected {
            Some(cases) => self.select(cases)?,
            None if is_settled => self.unreported(self.outputs.replaced(), &[]),
            None => {
                let mut command = self.watcher.command();
                command.args(
                    self.options
                        .without(&[&["--reporter", "--out"], self.outputs.replaced()].concat()),
                );
                command
            }
        };
        let spare = match (&lone, &expected) {
            (None, _) => None,
            (_, Some(cases)) => Some(self.select(cases)?),
            (_, None) => Some(self.unreported(&[], &[])),
        };
        self.progress.count_batch(expected.is_none());
        let consoles = self
            .outputs
            .attach(&mut command, &pipe.path(), is_first, &self.progress);
        let reader = Piped {
            progress: self.progress.clone(),
            ledger: if is_settled {
                Rc::default()
            } else {
                self.ledger.clone()
            },
            pipe,
            stream: Default::default(),
            expected,
            consoles,
            lone,
            most_failures: self.options.most_failures(),
            failures: 0,
            spare,
            early,
        };
        Ok(Launch {
            command,
            reader: Box::new(reader),
            attribution: MARKS,
            libtest_test: None,
        })
    }

    /// The label is the rest of the start tag, and is cut short if it is long.
    fn is_labelled(&self, test: &str, label: &[u8]) -> bool {
        let label = String::from_utf8_lossy(label);
        match label.split_once('"') {
            _ if self.is_named_case => true,
            Some((name, _)) => xml::unescaped(name) == test,
            None => test.starts_with(label.split(['&', '\u{fffd}']).next().unwrap_or_default()),
        }
    }

    fn amend(&self, report: &mut Report, status: ExitStatus) {
        self.progress.amend(report, status)
    }

    fn most_failures(&self) -> Option<usize> {
        self.options.most_failures()
    }

    fn settle(&mut self) {
        self.progress.is_settled.set(true);
    }
}
