//! Small packages in temporary folders, and the command run on them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const HOSTALLOC: &str = env!("CARGO_BIN_EXE_hostalloc");

pub struct Project(TempDir);

impl Project {
    pub fn empty() -> Self {
        Self(TempDir::with_prefix("a suite ").unwrap())
    }

    /// A package named `suite`, whose library is `source`.
    pub fn new(source: &str) -> Self {
        let project = Self::empty();
        project.write(
            "Cargo.toml",
            "[package]\nname = \"suite\"\nedition = \"2024\"\n[workspace]\n",
        );
        project.write("src/memory.rs", include_str!("suites/memory.rs"));
        project.write("src/lib.rs", source);
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn configure(&self, contents: impl AsRef<[u8]>) {
        self.write(".config/hostalloc.toml", contents);
    }

    /// What its tests have logged since the last call.
    pub fn take_log(&self) -> String {
        let log = fs::read_to_string(self.path("log")).unwrap_or_default();
        let _ = fs::remove_file(self.path("log"));
        log
    }

    pub fn await_log(&self) -> String {
        until(|| fs::read_to_string(self.path("log")).is_ok_and(|log| log.ends_with('\n')));
        self.take_log()
    }

    pub fn command(&self, program: impl AsRef<Path>, words: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        let ours = [
            "HOSTALLOC_",
            "__HOSTALLOC_",
            "NEXTEST",
            "RUST_",
            "CARGO_TARGET_",
            "CARGO_BUILD_",
            "CARGO_TERM_",
        ];
        for (name, _) in
            std::env::vars().filter(|(name, _)| ours.iter().any(|start| name.starts_with(start)))
        {
            command.env_remove(name);
        }
        command
            .args(words.split_whitespace())
            .current_dir(self.0.path());
        command
            .env("HOSTALLOC_SHARED_DIR", self.path("shared"))
            .env("RUST_TEST_THREADS", "3");
        command
    }

    pub fn hostalloc(&self, words: &str) -> Ran {
        run(&mut self.command(HOSTALLOC, words))
    }

    /// The last run's entry for `test` in the JSON report.
    pub fn reported(&self, test: &str) -> Value {
        let report: Value =
            serde_json::from_str(&self.hostalloc("report --format json").exits(0).out).unwrap();
        let mut tests = report["tests"].as_array().unwrap().iter();
        tests
            .find(|entry| entry["test"] == test)
            .unwrap_or_else(|| panic!("{report}"))
            .clone()
    }
}

#[derive(Debug)]
pub struct Ran {
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    Ran {
        status: output.status,
        out: String::from_utf8_lossy(&output.stdout).into(),
        err: String::from_utf8_lossy(&output.stderr).into(),
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.status.code(),
            Some(code),
            "{:.9000}{:.9000}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.has(text),
            "no {text:?} in\n{:.9000}{:.9000}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(
            !self.has(text),
            "{text:?} in\n{:.9000}{:.9000}",
            self.out,
            self.err
        );
        self
    }

    fn has(&self, text: &str) -> bool {
        self.out.contains(text) || self.err.contains(text)
    }
}

#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) {
    let since = Instant::now();
    while !holds() {
        assert!(
            since.elapsed() < Duration::from_secs(50),
            "it never happened"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn signal(pid: i32, number: i32) {
    // SAFETY: the call takes no pointers.
    assert_eq!(unsafe { libc::kill(pid, number) }, 0);
}

/// It gets past libtest's capture.
pub fn note_skip(why: &str) {
    hostalloc::__private::say(format_args!("SKIPPED: {why}"));
}

/// Says so if it is missing.
pub fn is_installed(program: &str) -> bool {
    let is_there = Command::new(program).arg("--version").output().is_ok();
    if !is_there {
        note_skip(&format!("{program} is not installed"));
    }
    is_there
}

/// The first block in `language` on a page of the manual.
pub fn recipe(page: &str, language: &str) -> String {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    let text = fs::read_to_string(docs.join(page)).unwrap();
    let (_, rest) = text.split_once(&format!("```{language}\n")).unwrap();
    rest.split("```").next().unwrap().into()
}
