//! A GoogleTest program under `hostalloc run`, followed through `GTEST_STREAM_RESULT_TO`.

mod console;
mod flags;
mod ledger;
mod list;
mod reader;
mod results;
mod socket;
mod stream;

#[cfg(fuzzing)]
pub mod fuzzing {
    pub use super::{ledger::Ledger, list::*, results::*, stream::Stream};
}

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};
use std::rc::Rc;
use std::thread::JoinHandle;
use std::time::SystemTime;

use anyhow::{Context, Result};
use hostalloc_protocol::TestId;
use hostalloc_protocol::judge::Report;

use super::command;
use super::cpp::tally::Tally;
use super::cpp::{Lone, Progress, shows_colour, xml};
use super::pipes::Pipes;
use crate::sampling::Attribution;
use crate::supervise::harness::{Harness, Launch, Listed, Manner, Selection};
use crate::supervise::supervise;
use crate::terminal::{print, warn};
use crate::watcher::Watcher;
use flags::{Flags, Format};
use ledger::Ledger;
use list::Entry;
use reader::Streamed;
use results::Results;
use socket::Socket;
use stream::Stream;

const MARKS: Attribution = Attribution::Marks {
    start: "event=TestStart&name=",
    end: "event=TestEnd&",
};
/// Beyond this many cases in a batch, a filter of all their names costs more than a second listing.
const MOST_NAMED: usize = 20_000;
const LARGEST_SEED: u64 = 99_999;

pub fn run(watcher: &Watcher) -> Result<ExitCode> {
    let flags = Flags::parse(watcher.arguments());
    if flags.asks_for_help
        || flags.is_given("list_tests") && flags.switch("list_tests") == Some(true)
    {
        return watcher.step_aside(&mut watcher.command());
    }
    if let Err(error) = Socket::check() {
        let name = watcher.binary().binary;
        warn(format_args!(
            "{name} is watched whole, as loopback cannot be reached: {error}"
        ));
        return command::run(watcher);
    }
    let started = SystemTime::now();
    let mut program = GoogleTest::new(watcher, flags).context("cannot make a folder")?;
    let mut tally = Tally::new(watcher);
    let conclusion = supervise(watcher, &mut program, &mut tally)?;
    program.progress.note_interruption(&conclusion, &mut tally);
    for thread in program.forwarders.drain(..) {
        let _ = thread.join();
    }
    if !program.progress.is_untouched(&tally) {
        program.sum_up(&mut tally, started)?;
    }
    Ok(program.progress.exit(&conclusion, &tally))
}

struct GoogleTest<'a> {
    watcher: &'a Watcher,
    flags: Flags,
    progress: Rc<Progress>,
    ledger: Rc<RefCell<Ledger>>,
    /// Under `--name`, the one case that the filter selects. It goes by that name.
    named_case: Option<String>,
    /// For shuffling, if the user has left it to chance. All batches then keep one order.
    seed: Option<u64>,
    /// The cases of the user's command, once they have been listed.
    entries: Option<Vec<Entry>>,
    /// Every case of the program, if that is known.
    all: Option<Vec<String>>,
    lookalikes: HashMap<String, (usize, usize)>,
    /// How many cases the current repetition has, if it began with a new process.
    repeated_cases: Option<usize>,
    /// Where the user's own command writes its results.
    first_output: Option<PathBuf>,
    forwarders: Vec<JoinHandle<()>>,
}

impl<'a> GoogleTest<'a> {
    fn new(watcher: &'a Watcher, flags: Flags) -> io::Result<Self> {
        let is_one_case =
            |filter: &String| !filter.is_empty() && !filter.contains(list::is_special);
        let is_seedless =
            flags.switch("shuffle") == Some(true) && flags.number("random_seed").unwrap_or(0) == 0;
        let ledger = Ledger {
            repetitions: 1,
            ..Ledger::default()
        };
        Ok(Self {
            watcher,
            progress: Rc::new(Progress::new(watcher)?),
            ledger: Rc::new(ledger.into()),
            named_case: (flags.filter().filter(is_one_case))
                .filter(|_| watcher.plan.name.is_some()),
            seed: is_seedless.then(|| RandomState::new().hash_one(()) % LARGEST_SEED + 1),
            entries: None,
            all: None,
            lookalikes: HashMap::new(),
            repeated_cases: None,
            first_output: flags.output().map(|output| output.path(watcher.program())),
            forwarders: Vec::new(),
            flags,
        })
    }

    /// By a variable where that will do, since a client's `main` may refuse flags that it does not know.
    fn set(&self, command: &mut Command, flag: &str, value: impl ToString) {
        match self.flags.is_given(flag) {
            true => command.arg(format!("--gtest_{flag}={}", value.to_string())),
            false => command.env(format!("GTEST_{}", flag.to_uppercase()), value.to_string()),
        };
    }

    fn as_typed(&self) -> Command {
        let mut command = self.watcher.command();
        command.args(self.watcher.arguments());
        if let Some(seed) = self.seed {
            self.set(&mut command, "random_seed", seed);
        }
        command
    }

    /// For cases that hostalloc chooses. Shards are cut after the filter, so they would drop some.
    fn for_choice(&self) -> Command {
        let mut command = self.as_typed();
        for flag in ["total_shards", "shard_index"] {
            command.env_remove(format!("GTEST_{}", flag.to_uppercase()));
            command.args(
                self.flags
                    .is_given(flag)
                    .then(|| format!("--gtest_{flag}=-1")),
            );
        }
        if self.flags.text("stream_result_to").is_some() {
            self.set(&mut command, "stream_result_to", "");
        }
        command.arg("--gtest_repeat=1");
        command
    }

    fn load_entries(&mut self) -> io::Result<()> {
        let (mut entries, total) = list::ask(self.for_choice(), &self.progress)?;
        let names = |entries: &[Entry]| Vec::from_iter(entries.iter().map(|it| it.name.clone()));
        let is_hard = |entry: &Entry| entry.name.contains(list::is_special);
        if total == entries.len() && self.flags.filter().is_none() {
            self.all = Some(names(&entries));
        } else if entries.len() > MOST_NAMED || entries.iter().any(is_hard) {
            let mut command = self.for_choice();
            command.arg("--gtest_filter=*");
            self.all = Some(names(&list::ask(command, &self.progress)?.0));
        }
        self.lookalikes = list::lookalikes(self.all.as_deref().unwrap_or_default());
        let runs_disabled = self.flags.switch("also_run_disabled_tests") == Some(true);
        let ((index, shards), mut enabled) = (self.flags.shard().unwrap_or((0, 1)), 0);
        entries.retain_mut(|entry| {
            entry.is_enabled = runs_disabled || !entry.is_disabled();
            let is_in_shard = enabled % shards == index;
            enabled += usize::from(entry.is_enabled);
            is_in_shard
        });
        self.entries = Some(entries);
        Ok(())
    }

    /// How many repetitions have not begun. `None` if there is no end to them.
    fn repetitions_left(&self) -> Option<u64> {
        let wanted = u64::try_from(self.flags.number("repeat").unwrap_or(1)).ok()?;
        Some(wanted.saturating_sub(self.ledger.borrow().repetitions))
    }

    /// The command for `cases`, and whether it repeats them.
    fn select(&mut self, cases: &HashSet<String>, is_alone: bool) -> io::Result<(Command, bool)> {
        if self.entries.is_none() {
            self.load_entries()?;
        }
        let mut command = self.for_choice();
        let only = cases.iter().next().filter(|_| cases.len() == 1);
        let filter = match only {
            Some(case) => list::pattern(case),
            None => list::filter(cases, self.all.as_deref()),
        };
        list::add_filter(&mut command, &filter, &self.progress)?;
        if let Some((place, count)) = only.and_then(|case| self.lookalikes.get(case)) {
            // Shards tell apart what no filter can. They count only the cases that are enabled.
            self.set(&mut command, "shard_index", place);
            self.set(&mut command, "total_shards", count);
            command.arg("--gtest_also_run_disabled_tests");
        }
        let left = self.repetitions_left();
        let is_repeated = !is_alone && self.repeated_cases == Some(cases.len()) && left != Some(0);
        if is_repeated {
            command.arg(format!(
                "--gtest_repeat={}",
                left.map_or(-1, |it| it as i64 + 1)
            ));
        }
        let is_automatic = self.flags.text("color").is_none_or(|it| it == "auto");
        if is_automatic && shows_colour() {
            command.arg("--gtest_color=yes");
        }
        Ok((command, is_repeated))
    }

    /// Prints the totals and writes the user's file, as one process would have.
    fn sum_up(&mut self, tally: &mut Tally, started: SystemTime) -> Result<()> {
        let mut ledger = self.ledger.borrow_mut();
        if let Some(case) = &self.named_case {
            tally.rename(&self.progress.command_name, case);
        }
        let output = self.flags.output().map(|output| {
            let first = self
                .first_output
                .take()
                .filter(|_| ledger.has_written_first_output);
            (
                output.format,
                first.unwrap_or(output.path(self.watcher.program())),
            )
        });
        if let Some((Format::Xml, path)) = &output
            && ledger.has_written_first_output
            && path.is_file()
        {
            ledger.enter_file(&xml::read(path).unwrap_or_default());
        }
        let mut entries = self.entries.take().unwrap_or_default();
        let mut listed = HashSet::<_>::from_iter(entries.iter().map(|it| it.name.clone()));
        let heard = ledger.cases.keys().chain(tally.complaints.keys());
        let unlisted = heard.filter(|name| !name.is_empty() && listed.insert(name.to_string()));
        entries.extend(unlisted.map(|name| Entry::unlisted(name)));

        let results = Results::new(&entries, &ledger, tally, started);
        let time = started.elapsed().unwrap_or_default();
        if !results.outside.is_empty() {
            self.progress.has_failed.set(true);
        }
        if let Some((format, path)) = output {
            let write = || {
                fs::create_dir_all(path.with_file_name(""))?;
                let mut file = BufWriter::new(File::create(&path)?);
                match format {
                    Format::Xml => results.write_xml(time, &mut file)?,
                    Format::Json => results.write_json(time, &mut file)?,
                }
                file.flush()
            };
            write().with_context(|| format!("cannot write the results to {path:?}"))?;
        }
        print(|out| console::print_totals(&results, time, out))
    }
}

impl Harness for GoogleTest<'_> {
    fn binary(&self) -> TestId {
        self.watcher.binary()
    }

    fn manner(&self) -> Manner {
        Manner {
            lists_cheaply: self.named_case.is_some(),
            ..self.progress.manner()
        }
    }

    fn list(&mut self) -> io::Result<Vec<Listed>> {
        if self.named_case.is_some() || self.progress.is_unheard.get() {
            return Ok(vec![Listed::named(&self.progress.command_name)]);
        }
        if self.entries.is_none() {
            self.load_entries()?;
        }
        let enabled = self.entries.iter().flatten().filter(|it| it.is_enabled);
        let listed = enabled.map(|entry| Listed {
            group: entry.suite().into(),
            is_isolated: self.lookalikes.contains_key(&entry.name),
            ..Listed::named(&entry.name)
        });
        Ok(listed.collect())
    }

    fn launch(&mut self, selection: &Selection<'_>) -> io::Result<Launch> {
        let is_one_test = self.named_case.is_some() || self.progress.is_unheard.get();
        let (cases, lone) = match selection {
            _ if is_one_test => (
                None,
                self.named_case
                    .as_ref()
                    .map(|_| Lone::new(&self.progress.command_name)),
            ),
            Selection::Everything => (None, None),
            Selection::Part { tests, .. } => (Some(tests.clone()), None),
            Selection::Alone(case) => (Some(vec![*case]), Some(Lone::new(case))),
        };
        let cases = cases.map(|cases| HashSet::from_iter(cases.into_iter().map(String::from)));
        let (is_as_typed, is_settled) = (cases.is_none(), self.progress.is_settled.get());
        let (mut command, is_repeated) = match &cases {
            Some(cases) => self.select(cases, lone.is_some() || is_settled)?,
            None => (
                self.as_typed(),
                self.flags.number("repeat").is_some_and(|it| it != 1),
            ),
        };
        let (pipes, results) = if is_as_typed && !is_settled {
            let is_xml = self
                .flags
                .output()
                .is_some_and(|it| it.format == Format::Xml);
            (
                Pipes::default(),
                self.first_output.clone().filter(|_| is_xml),
            )
        } else {
            let path = self.progress.fresh_path("results.xml");
            command.arg(list::output_flag(&path));
            (Pipes::like_ours(&mut command)?, Some(path))
        };
        let socket = Socket::open()?;
        if !self.ledger.borrow().cannot_stream {
            self.set(&mut command, "stream_result_to", socket.address()?);
        }
        let target = self.flags.text("stream_result_to");
        let target = target.filter(|target| target.contains(':') && !is_settled);
        let (forwarded, thread) = target.map(socket::forward).unzip();
        self.forwarders.extend(thread);
        self.progress.count_batch(is_as_typed);
        let reader = Streamed {
            progress: self.progress.clone(),
            ledger: if is_settled {
                Rc::default()
            } else {
                self.ledger.clone()
            },
            socket,
            stream: Stream::new(cases, is_repeated),
            forwarded,
            pipes,
            trimmer: Default::default(),
            is_as_typed,
            lone,
            results,
            spare: self.for_choice(),
            early: Vec::new(),
        };
        Ok(Launch {
            command,
            reader: Box::new(reader),
            attribution: MARKS,
            libtest_test: None,
        })
    }

    /// The label is the case's name without its suite, and is cut short if it is long.
    fn is_labelled(&self, test: &str, label: &[u8]) -> bool {
        let test = self.named_case.as_deref().unwrap_or(test).as_bytes();
        match label.strip_suffix(b"\n") {
            Some(case) => test.strip_suffix(case).is_some_and(|it| it.ends_with(b".")),
            None => memchr::memmem::find(test, label).is_some(),
        }
    }

    fn amend(&self, report: &mut Report, status: ExitStatus) {
        self.progress.amend(report, status)
    }

    fn most_failures(&self) -> Option<usize> {
        self.flags.fails_fast().then_some(1)
    }

    fn repeats(&mut self, tests: usize) -> bool {
        let is_one_test = self.named_case.is_some() || self.progress.is_unheard.get();
        let is_over = self.progress.is_settled.get() || self.ledger.borrow().is_complete;
        if is_one_test || is_over || self.repetitions_left() == Some(0) {
            return false;
        }
        self.ledger.borrow_mut().repetitions += 1;
        self.repeated_cases = Some(tests);
        true
    }

    fn settle(&mut self) {
        self.progress.is_settled.set(true);
    }
}
