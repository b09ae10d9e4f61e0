//! Runs a test's body in a process of its own: settings are read once, figures are exact only while
//! other threads are quiet, and a deadlock must not hang the suite.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::ffi::OsStr;
use std::io::Read;
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{env, io, sync::mpsc, thread};

const MARK: &str = "RUNS_ONE_TEST_BODY";
const TIME_LIMIT: Duration = Duration::from_secs(120);

pub struct Ended {
    pub status: ExitStatus,
    /// Both streams.
    pub output: String,
}

impl Ended {
    #[track_caller]
    pub fn passed(self) -> Self {
        assert!(
            self.status.success() && self.output.contains(MARK),
            "{}\n{}",
            self.status,
            self.output
        );
        self
    }

    /// Asserts how many lines contain `text`.
    #[track_caller]
    pub fn said(self, times: usize, text: &str) -> Self {
        let found = self
            .output
            .lines()
            .filter(|line| line.contains(text))
            .count();
        assert_eq!(found, times, "lines with {text:?} in:\n{}", self.output);
        self
    }
}

/// Starts a program that was built for the target, as Cargo would, with none of our variables.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    #[cfg(feature = "macros")]
    let mut command = hostalloc::__private::child::through_target_runner(program);
    #[cfg(not(feature = "macros"))]
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"HOSTALLOC_") {
            command.env_remove(name);
        }
    }
    command
}

pub fn this_binary() -> Command {
    command(env::current_exe().unwrap())
}

/// Runs the calling test again with these variables, and there runs `body` and exits.
#[must_use]
pub fn run(variables: &[(&str, &str)], body: impl FnOnce()) -> Ended {
    if env::var_os(MARK).is_some() {
        wait_for_libtest_to_rest();
        body();
        println!("{MARK}");
        std::process::exit(0);
    }
    let (mut reader, writer) = io::pipe().unwrap();
    let mut command = this_binary();
    command
        .args(["--exact", "--nocapture", thread::current().name().unwrap()])
        .env(MARK, "1")
        .envs(variables.iter().copied());
    let mut child = command
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .spawn()
        .unwrap();
    drop(command);

    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut output = Vec::new();
        reader.read_to_end(&mut output).unwrap();
        sender.send(String::from_utf8_lossy(&output).into_owned())
    });
    let output = receiver.recv_timeout(TIME_LIMIT).unwrap_or_else(|_| {
        child.kill().unwrap();
        "timed out".into()
    });
    Ended {
        status: child.wait().unwrap(),
        output,
    }
}

/// libtest's main thread allocates a little after it has started the test.
pub fn wait_for_libtest_to_rest() {
    // qemu-user makes up `/proc/self/stat`, with no state in it.
    let stat = format!("/proc/self/task/{}/stat", std::process::id());
    let is_running = || std::fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") S "));
    for _ in 0..3 {
        thread::sleep(Duration::from_millis(5));
        while is_running() {
            thread::yield_now();
        }
    }
}
