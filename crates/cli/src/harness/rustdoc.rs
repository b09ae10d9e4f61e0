//! Doc tests, which rustdoc builds one by one or, from edition 2024, merges into one program.
//!
//! It tells a runner neither's name, so that is recovered from what it built.

mod own_main;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::Result;
use hostalloc_protocol::TestId;
use hostalloc_protocol::judge::Verdict;
use memchr::memmem;

use super::command::{OneTest, Unheard, whole};
use super::executable;
use crate::plan::{DOC_TESTS, RUN_VARIABLE, TESTS_FAILED};
use crate::watcher::Watcher;

/// A merged program starts the program named here for each test, with its number in the second.
const STARTER_VARIABLE: &str = "RUSTDOC_DOCTEST_BIN_PATH";
const NUMBER_VARIABLE: &str = "RUSTDOC_DOCTEST_RUN_NB_TEST";
/// The target, a space, and the merged program.
const MERGED_VARIABLE: &str = "__HOSTALLOC_DOC_TESTS";
/// A lone test's function is named after its file and line: `_doctest_main_src_lib_rs_11_0`.
const FUNCTION_PREFIX: &str = "_doctest_main_";

pub fn is_doc_test(program: &Path) -> bool {
    program.file_stem().is_some_and(|name| name == "rust_out")
}

/// The target and the program, if a merged program started this process for one of its tests.
pub fn merged_program() -> Option<(String, OsString)> {
    env::var_os(NUMBER_VARIABLE)?;
    let both = env::var(MERGED_VARIABLE).ok()?;
    both.split_once(' ')
        .map(|(triple, program)| (triple.into(), program.into()))
}

pub fn run(watcher: &Watcher) -> Result<ExitCode> {
    let program = watcher.program();
    let is_merged = env::var_os(STARTER_VARIABLE).is_some() || merged_source(program).is_some();
    if !is_merged {
        let (name, expects_panic) = lone(program).unzip();
        let by_thread = own_main::name(&watcher.run.0, name.is_none());
        return run_one(watcher, name.or(by_thread), expects_panic.unwrap_or(false));
    }
    if !watcher.is_native() {
        return run_one(watcher, Some(String::new()), false);
    }
    let mut command = watcher.command();
    command
        .env(STARTER_VARIABLE, env::current_exe()?)
        .env(
            MERGED_VARIABLE,
            format!("{} {}", watcher.triple, program.display()),
        )
        .env(RUN_VARIABLE, &watcher.run.0);
    watcher.step_aside(&mut command)
}

pub fn run_merged_one(watcher: &Watcher) -> Result<ExitCode> {
    let number = env::var(NUMBER_VARIABLE)?;
    let source = merged_source(watcher.program()).and_then(|path| fs::read_to_string(path).ok());
    let (name, expects_panic) = source
        .and_then(|source| described(&source, &number))
        .unzip();
    run_one(watcher, name, expects_panic.unwrap_or(false))
}

fn run_one(watcher: &Watcher, name: Option<String>, expects_panic: bool) -> Result<ExitCode> {
    let id = TestId {
        binary: DOC_TESTS.into(),
        ..watcher
            .binary()
            .with_test(name.as_deref().unwrap_or("a doc test"))
    };
    let connect = |mut command: Command| {
        command
            .env_remove(STARTER_VARIABLE)
            .env_remove(MERGED_VARIABLE);
        Ok(whole(command, Unheard))
    };
    OneTest {
        connect: Box::new(connect),
        // A second record would take the place of those of all tests that have no name.
        can_repeat: name.is_some() || !(watcher.plan.has_baseline || watcher.plan.saves_baseline),
        // Only rustdoc knows whether it was meant to fail.
        amend: |report, status| {
            if !status.success() && !report.is_about_memory {
                report.verdict = Verdict::Unknown;
            }
        },
        skipped_status: if expects_panic { TESTS_FAILED } else { 0 },
        failed_status: if expects_panic { 0 } else { TESTS_FAILED },
        ..OneTest::new(watcher, id)
    }
    .run()
}

fn merged_source(program: &Path) -> Option<PathBuf> {
    let mut files = fs::read_dir(program.parent()?).ok()?.flatten();
    let is_it = |name: &str| name.starts_with("doctest_runner") && name.ends_with(".rs");
    Some(
        files
            .find(|file| is_it(&file.file_name().to_string_lossy()))?
            .path(),
    )
}

/// From `mod __doctest_7 { .. new_doctest(\n"NAME", ignore, "file", line, no_run, should_panic,\n`.
fn described(source: &str, number: &str) -> Option<(String, bool)> {
    let (_, module) = source.split_once(&format!("mod __doctest_{number} {{"))?;
    let line = module.lines().find_map(|line| line.strip_prefix('"'))?;
    Some((line.split_once("\", ")?.0.into(), line.ends_with("true,")))
}

/// Its name, and whether it is meant to panic. `None` for a test that has a `main` of its own.
fn lone(program: &Path) -> Option<(String, bool)> {
    let function = executable::search(program, |chunk| {
        memmem::find_iter(chunk, FUNCTION_PREFIX).find_map(|at| mangled_name_at(chunk, at))
    })?;
    let mut parts = function
        .strip_prefix(FUNCTION_PREFIX)?
        .rsplitn(3, '_')
        .skip(1);
    let (line, flattened) = (parts.next()?, parts.next()?);
    let (path, file) = source_file(flattened).unzip();
    let source = path.and_then(|path| fs::read_to_string(path).ok());
    let fence = source.as_ref().zip(line.parse::<usize>().ok());
    let fence = fence.and_then(|(source, line)| source.lines().nth(line.checked_sub(1)?));
    Some((
        format!("{} - (line {line})", file.unwrap_or(flattened.into())),
        fence.is_some_and(|it| it.contains("```") && it.contains("should_panic")),
    ))
}

/// A mangled name follows its length.
fn mangled_name_at(bytes: &[u8], start: usize) -> Option<String> {
    let before = bytes[..start].strip_suffix(b"_").unwrap_or(&bytes[..start]);
    let digits = before.rsplit(|byte| !byte.is_ascii_digit()).next()?;
    let length: usize = str::from_utf8(digits).ok()?.parse().ok()?;
    String::from_utf8(bytes.get(start..)?.get(..length)?.into()).ok()
}

/// The package's file whose path ends `flattened`, in which all punctuation became underscores. It
/// comes with that ending.
fn source_file(flattened: &str) -> Option<(PathBuf, String)> {
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR")?);
    let pattern = format!("{}/src/**/*.rs", glob::Pattern::escape(package.to_str()?));
    glob::glob(&pattern).ok()?.flatten().find_map(|path| {
        let path = path.to_str()?;
        let tail = path.get(path.len().checked_sub(flattened.len())?..)?;
        (tail.replace(|c: char| !c.is_ascii_alphanumeric(), "_") == flattened)
            .then(|| (path.into(), tail.into()))
    })
}
