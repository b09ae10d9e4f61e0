//! What Cargo or nextest is about to do, and how a watcher gets between it and the tests.

mod arguments;
mod config;
mod namesakes;
mod profile;
mod reused;
mod runners;
mod targets;
mod workspace;
mod wrappers;

use std::ffi::OsString;
use std::process::Command;
use std::{env, thread};

use anyhow::Result;
use tempfile::TempPath;

use arguments::Arguments;
use config::Config;
use reused::Build;
pub use runners::Runners;
use targets::Target;
pub use workspace::Workspace;
use wrappers::Replaced;

/// Cargo starts a watcher as `hostalloc __watch TRIPLE PROGRAM ARGS...`.
pub const WATCH_ARGUMENT: &str = "__watch";
/// With these options of nextest, a debugger or tracer would get the watcher in place of the test.
const INSPECTORS: [&str; 2] = ["--debugger", "--tracer"];

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    /// `cargo test`
    Test,
    /// `cargo nextest run`
    Nextest,
}

/// A command that runs every test binary under a watcher. Keep all of it until the command ends.
pub struct Invocation {
    pub command: Command,
    pub runners: Runners,
    /// As its folder is named.
    pub profile: String,
    pub selects_everything: bool,
    pub goes_on_after_failure: bool,
    /// Each is a sentence to follow `warning: `.
    pub warnings: Vec<String>,
    _copies: Vec<TempPath>,
}

/// What is known of Cargo's set-up before it starts.
pub struct Survey {
    pub workspace: Option<Workspace>,
    arguments: Arguments,
    config: Config,
    binaries: Binaries,
}

/// Where the test binaries come from.
enum Binaries {
    /// Cargo builds them here, on a host with this triple.
    Built(String),
    Reused(Build),
}

/// `words` are what the user wrote after `test` or `nextest run`.
pub fn unwatched(tool: Tool, words: &[OsString], workspace: Option<&Workspace>) -> Command {
    let arguments = Arguments::new(words);
    // Cargo will say what is wrong with a configuration that cannot be read.
    command(tool, &arguments, Config::load(&arguments).ok(), workspace)
}

/// `words` are as for [`unwatched`]. Cargo and rustc are asked at once, since each is slow to start.
pub fn survey(words: &[OsString]) -> Result<Survey> {
    let arguments = Arguments::new(words);
    let config = Config::load(&arguments)?;
    let (workspace, binaries) = thread::scope(|threads| {
        let workspace = threads.spawn(|| Workspace::of(words));
        let binaries = Build::of(&arguments).and_then(|reused| match reused {
            Some(build) => Ok(Binaries::Reused(build)),
            None => targets::host(&config).map(Binaries::Built),
        });
        (workspace.join().expect("it does not panic"), binaries)
    });
    Ok(Survey {
        workspace,
        arguments,
        config,
        binaries: binaries?,
    })
}

pub fn watched(tool: Tool, survey: Survey) -> Result<Invocation> {
    let Survey {
        workspace,
        mut arguments,
        config,
        binaries,
    } = survey;
    let workspace = workspace.as_ref();
    let profile = arguments.profile(tool);
    let (targets, folder) = match &binaries {
        Binaries::Built(host) => (Target::all_of(host, &arguments, &config), None),
        Binaries::Reused(build) => (
            build.triples().map(Target::named).collect(),
            build.profile_folder(),
        ),
    };
    let selects_everything = arguments.leave_no_test_out()
        && (arguments.has("--workspace")
            || arguments.has("--all")
            || workspace.is_some_and(Workspace::all_are_default_members));

    let (mut runners, mut replaced) = (Runners::default(), Replaced::default());
    if let Some(option) = INSPECTORS.iter().find(|option| arguments.has(option)) {
        replaced.warnings.push(format!(
            "with {option} the tests run unwatched: no limit, budget or baseline applies"
        ));
    } else {
        for target in &targets {
            runners.interpose(tool, target, &config, &mut arguments)?;
        }
        if let Some(workspace) = workspace.filter(|_| tool == Tool::Nextest) {
            replaced = Replaced::all(&mut arguments, workspace);
        }
    }
    runners.wrappers = replaced.wrappers;
    runners.namesakes = workspace.map(Workspace::namesakes).unwrap_or_default();

    let mut command = command(tool, &arguments, Some(config), workspace);
    for variable in runners.withheld.keys() {
        command.env_remove(variable);
    }
    Ok(Invocation {
        command,
        runners,
        profile: folder.unwrap_or(profile::folder(&profile)).into(),
        selects_everything,
        goes_on_after_failure: arguments.has("--no-fail-fast") || arguments.has("--nff"),
        warnings: replaced.warnings,
        _copies: replaced.copies,
    })
}

fn command(
    tool: Tool,
    arguments: &Arguments,
    config: Option<Config>,
    workspace: Option<&Workspace>,
) -> Command {
    const NEXTEST: &str = "cargo-nextest";
    let builds = !Build::is_reused(arguments);
    // A machine that only runs what was built elsewhere may have no Cargo.
    let is_on_path = || {
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .any(|folder| folder.join(NEXTEST).is_file())
    };
    let mut command = match tool {
        Tool::Nextest if !builds && is_on_path() => Command::new(NEXTEST),
        _ => cargo(),
    };
    match tool {
        Tool::Test => command.arg("test"),
        Tool::Nextest => command.args(["nextest", "run"]),
    };
    if let Some((config, workspace)) = config.zip(workspace)
        && builds
        && workspace.uses_the_allocator()
    {
        let (root, profile) = (&workspace.workspace_root, arguments.profile(tool));
        command.args(profile::optimise_the_allocator(config, root, &profile));
    }
    command
        .args(&arguments.for_cargo)
        .args(&arguments.for_harness);
    command
}

fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}
