//! Has ctest start a watcher in place of each test, with no change to the user's build.

mod arguments;
mod shadow;
mod verdicts;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, path};

use anyhow::{Context, Result, bail};

use crate::plan::Plan;
use crate::store::run::Run;
use arguments::Arguments;
use shadow::Shadow;
use verdicts::Logs;

/// The argument with which ctest starts a watcher. The test's name and its command follow.
pub const LAUNCH_ARGUMENT: &str = "__ctest";
/// Holds ctest's own `PATH`, where it would have looked for a test's program.
pub const PATH_VARIABLE: &str = "__HOSTALLOC_CTEST_PATH";
/// A watcher prints this when its test's `needs` rule it out.
pub const SKIP_LINE: &str = "hostalloc: ctest counts this test as skipped";
/// Marks a word that `launcher.cmake` has escaped.
const ESCAPED: &str = "hostalloc%";

/// One run of ctest.
pub struct Ctest {
    program: OsString,
    arguments: Arguments,
    build: PathBuf,
}

/// The same, while ctest runs.
pub struct Session {
    shadow: Shadow,
    logs: Logs,
}

impl Ctest {
    /// `None` if the command is not one with which ctest runs tests. An error says why they cannot
    /// be watched one by one.
    pub fn recognise(line: &[OsString]) -> Result<Option<Self>> {
        let name = Path::new(&line[0]).file_name().unwrap_or_default();
        let arguments = Arguments::parse(&line[1..]);
        if !(name == "ctest" || name == "ctest3") || arguments.runs_no_test {
            return Ok(None);
        }
        if let Some(option) = &arguments.does_more {
            bail!("with `{option}` it does more than run tests");
        }
        let build = match &arguments.folder {
            _ if arguments.has_preset => folder_of_preset(line)?,
            Some(folder) => path::absolute(folder)?,
            None => env::current_dir()?,
        };
        // ctest will say what is missing.
        Ok(shadow::has_tests(&build).then(|| Self {
            program: line[0].clone(),
            arguments,
            build,
        }))
    }

    pub fn begin(&self, plan: &Plan, run: &Run) -> Result<(Command, Session)> {
        let shadow = Shadow::of(&self.build, &plan.store)
            .with_context(|| format!("cannot prepare a folder for ctest in {:?}", plan.store))?;
        let has_needs =
            plan.needs.is_some() || plan.config.entries.iter().any(|it| it.needs.is_some());
        let settings = [
            ("launcher", &*env::current_exe()?.to_string_lossy()),
            ("argument", LAUNCH_ARGUMENT),
            ("escaped", ESCAPED),
            ("skip_line", if has_needs { SKIP_LINE } else { "" }),
        ]
        .map(|(name, value)| format!("set(_hostalloc_{name} {})\n", shadow::quoted(value)));
        let script = settings.concat() + include_str!("launcher.cmake");
        fs::write(run.0.join(shadow::LAUNCHER_FILE), script)?;

        // ctest may start in another folder.
        let mut command = match Path::new(&self.program).components().count() {
            1 => Command::new(&self.program),
            _ => Command::new(path::absolute(&self.program)?),
        };
        self.arguments
            .pass(&mut command, &self.build, &shadow.folder);
        command.env(PATH_VARIABLE, env::var_os("PATH").unwrap_or_default());
        let logs = Logs::before(&self.build);
        Ok((command, Session { shadow, logs }))
    }
}

impl Session {
    /// Gives the build folder what ctest has written, and the records its verdicts.
    pub fn end(self, plan: &Plan, run: &Run) -> Result<()> {
        let handed_back = self.shadow.hand_back();
        if let Some(verdicts) = self.logs.after() {
            (verdicts.amend(run, plan.report.as_deref()))
                .context("cannot record ctest's verdicts")?;
        }
        handed_back
            .with_context(|| format!("cannot move ctest's files from {:?}", self.shadow.folder))
    }
}

/// Only ctest can work out what a preset means.
fn folder_of_preset(line: &[OsString]) -> Result<PathBuf> {
    let mut ctest = Command::new(&line[0]);
    let ours = line[1..].iter().take_while(|word| *word != "--");
    ctest.args(ours.filter(|word| *word != "-Q" && *word != "--quiet"));
    let listing = ctest
        .args(["-N", "-R", "^$"])
        .stdin(Stdio::null())
        .output()?;
    let text = String::from_utf8_lossy(&listing.stdout);
    let folder = text
        .lines()
        .find_map(|line| line.strip_prefix("Test project "));
    Ok(folder
        .context("it does not say which folder the preset means")?
        .into())
}

/// A word of a test's command, as it was before `launcher.cmake` passed it on.
pub fn unescaped(word: OsString) -> OsString {
    let Some(escaped) = word.to_str().and_then(|word| word.strip_prefix(ESCAPED)) else {
        return word;
    };
    let codes = [
        ("%s", ";"),
        ("%l", "["),
        ("%r", "]"),
        ("%b", "\\"),
        ("%p", "%"),
    ];
    let plain = (codes.iter()).fold(escaped.to_string(), |text, (code, it)| {
        text.replace(code, it)
    });
    plain.into()
}
