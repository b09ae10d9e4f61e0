//! A binary of `cargo test` that counts as one test.

use std::fs;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::Result;
use hostalloc_protocol::Cause;
use hostalloc_protocol::judge::Verdict;

use super::{Dialect, is_thread_of, names_in};
use crate::harness::command::{OneTest, Unheard, whole};
use crate::supervise::ask;
use crate::supervise::harness::{Closing, News, Reader};
use crate::system::Pid;
use crate::watcher::Watcher;

/// If more tests than this begin with a thread's name, only that beginning is given.
const MOST_CANDIDATES: usize = 4;

pub fn run(watcher: &Watcher, dialect: Option<Dialect>) -> Result<ExitCode> {
    let connect = |command| {
        Ok(
            match dialect == Some(Dialect::Libtest) && watcher.is_native() {
                true => {
                    let mut listing = watcher.command();
                    listing.args(["--list", "--format=terse"]);
                    whole(command, Threads { listing })
                }
                false => whole(command, Unheard),
            },
        )
    };
    OneTest {
        connect: Box::new(connect),
        can_repeat: false,
        amend: |report, _| {
            if let Verdict::Skipped(cause) = &report.verdict {
                report.verdict = Verdict::Failed(Cause::SkipEndedBinary(cause.clone().into()));
            }
        },
        ..OneTest::new(watcher, watcher.binary())
    }
    .run()
}

/// Knows the running tests by their threads, which leaves the binary's streams and files alone.
struct Threads {
    listing: Command,
}

impl Reader for Threads {
    fn finish(&mut self, status: ExitStatus, news: &mut Vec<News>) -> Closing {
        Unheard.finish(status, news)
    }

    fn running_cases(&mut self, processes: &[Pid]) -> Vec<String> {
        let listing = ask(&mut self.listing).unwrap_or_default();
        let threads = processes
            .iter()
            .flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")));
        let names = threads
            .flatten()
            .flatten()
            .flat_map(|it| fs::read(it.path().join("comm")));
        let case = |name: Vec<u8>| {
            let name = name.strip_suffix(b"\n")?;
            let tests: Vec<_> = names_in(&listing)
                .filter(|test| is_thread_of(test, name))
                .collect();
            match tests.len() {
                0 => None,
                1..=MOST_CANDIDATES => Some(tests.join(" or ")),
                _ => Some(format!("{}...", String::from_utf8_lossy(name))),
            }
        };
        let mut cases: Vec<_> = names.filter_map(case).collect();
        cases.sort();
        cases.dedup();
        cases
    }
}
