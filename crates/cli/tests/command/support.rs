//! A scratch folder to put records in and run the command from.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};
use tempfile::TempDir;

pub const MIB: u64 = 1 << 20;

pub struct Scratch(TempDir);

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With `records` in the folder `r`.
    pub fn with(records: impl AsRef<[u8]>) -> Self {
        let scratch = Self::new();
        scratch.write("r/a.jsonl", records);
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// A program that sees none of the settings of the run that we are part of.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        for (name, _) in env::vars_os() {
            let prefixes = ["HOSTALLOC_", "NEXTEST", "ROCBLAS_", "HIPBLAS_"];
            if prefixes
                .iter()
                .any(|prefix| name.to_string_lossy().starts_with(prefix))
            {
                command.env_remove(name);
            }
        }
        command
            .current_dir(&self.0)
            .env("PWD", self.0.path())
            .env("HOSTALLOC_SHARED_DIR", self.path("budget"));
        command
    }

    pub fn hostalloc(&self, arguments: &str) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_hostalloc"));
        command.args(arguments.split(' '));
        command
    }

    pub fn report(&self, arguments: &str) -> Ran {
        run(&mut self.hostalloc(&format!("report {arguments}")))
    }

    #[track_caller]
    pub fn json(&self, folders: &str) -> Value {
        let ran = self.report(&format!("{folders} --format json"));
        assert_eq!(ran.status, 0, "{ran:?}");
        serde_json::from_str(&ran.stdout).unwrap()
    }
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    Ran {
        status: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

fn record(event: &str, test: &str) -> Value {
    json!({"version": 1, "event": event, "package": "pkg", "binary": "suite", "test": test})
}

pub fn started(test: &str) -> String {
    format!("{}\n", record("start", test))
}

/// A start record, and an end record with `fields`.
pub fn ended(test: &str, fields: Value) -> String {
    let mut end = record("end", test);
    end.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    format!("{}{end}\n", started(test))
}

pub fn passed(test: &str, peak_bytes: u64) -> String {
    ended(
        test,
        json!({"outcome": "passed", "peak_heap_bytes": peak_bytes}),
    )
}

pub fn skipped(test: &str, reason: &str) -> String {
    ended(
        test,
        json!({"outcome": "skipped", "reason": reason, "peak_heap_bytes": 0}),
    )
}

/// The end of a passed test as this release records it, with `fields` added or replaced.
pub fn measured(test: &str, fields: Value) -> String {
    let mut all = json!({"outcome": "passed", "runner": "test", "profile": "debug"});
    (all.as_object_mut().unwrap()).extend(fields.as_object().unwrap().clone());
    ended(test, all)
}

/// A stack of the user's functions in `src/lib.rs`, innermost first, under one of a dependency.
pub fn stack(mib: u64, calls: &[(&str, u32)]) -> Value {
    let own = |&(function, line): &(&str, u32)| json!({"function": function, "file": "src/lib.rs", "line": line, "own": true});
    let mut frames = vec![json!({"function": "dep::grow"})];
    frames.extend(calls.iter().map(own));
    json!({"bytes": mib * MIB, "frames": frames})
}

/// With the records `now` in `r`, and the report of `before` in `base.json`.
pub fn compared(before: &str, now: &str) -> Scratch {
    let scratch = Scratch::with(now);
    scratch.write(
        "base.json",
        Scratch::with(before).report("r --format json").stdout,
    );
    scratch
}

/// One field of each test in a JSON report, in ranking order.
pub fn column(report: &Value, field: &str) -> Value {
    let tests = report["tests"].as_array().unwrap();
    tests.iter().map(|test| test[field].clone()).collect()
}

/// The tests that grew, by the report of `before` and by the baseline saved from it, which must agree.
#[track_caller]
pub fn grown(before: &str, now: &str) -> Vec<String> {
    let scratch = compared(before, now);
    scratch.write("before.jsonl", before);
    assert_eq!(
        scratch
            .report("before.jsonl --save-baseline saved.json")
            .status,
        0
    );
    let [reported, saved] = ["base.json", "saved.json"].map(|baseline| {
        let ran = scratch.report(&format!("r --format json --baseline {baseline}"));
        assert!(ran.status < 2, "{ran:?}");
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        let tests = report["grown"].as_array().unwrap().iter();
        Vec::from_iter(tests.map(|test| test["test"].as_str().unwrap().to_owned()))
    });
    assert_eq!(reported, saved);
    saved
}
