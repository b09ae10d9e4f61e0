//! What Cargo is about to do, and how a watcher gets between it and the tests.

mod arguments;
mod namesakes;
mod runners;
mod workspace;

use std::env;
use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;

use arguments::Arguments;
use namesakes::Namesakes;
pub use runners::Runners;
pub use workspace::Workspace;

/// Cargo starts a watcher as `hostalloc __watch TRIPLE PROGRAM ARGS...`.
pub const WATCH_ARGUMENT: &str = "__watch";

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
}

fn command() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}

fn start(tool: Tool, workspace: Option<&Workspace>) -> Command {
    let mut cargo = command();
    match tool {
        Tool::Test => cargo.arg("test"),
        Tool::Nextest => cargo.args(["nextest", "run"]),
    };
    if let Some(workspace) = workspace {
        workspace.optimise_the_allocator(&mut cargo);
    }
    cargo
}

/// `words` are what the user wrote after `test` or `nextest run`.
pub fn unwatched(tool: Tool, words: &[OsString], workspace: Option<&Workspace>) -> Command {
    let mut cargo = start(tool, workspace);
    cargo.args(words);
    cargo
}

/// `words` are what the user wrote after `test` or `nextest run`.
pub fn watched(
    tool: Tool,
    words: &[OsString],
    workspace: Option<&Workspace>,
) -> Result<Invocation> {
    let arguments = Arguments(words);
    let mut command = start(tool, workspace);
    let mut runners = Runners::default();
    if let Some(workspace) = workspace {
        runners.namesakes =
            Namesakes::among(&workspace.workspace_root, workspace.targets_by_package());
    }
    let overrides = runners::interpose(&mut command, arguments, &mut runners)?;
    let dashes = words.iter().position(|word| word == "--");
    let (for_cargo, for_harness) = words.split_at(dashes.unwrap_or(words.len()));
    command.args(for_cargo).args(overrides).args(for_harness);
    let profile_option = match tool {
        Tool::Test => "--profile",
        Tool::Nextest => "--cargo-profile",
    };
    Ok(Invocation {
        command,
        runners,
        profile: arguments.profile(profile_option).into(),
        selects_everything: workspace
            .is_some_and(|workspace| arguments.select_everything(workspace)),
        goes_on_after_failure: arguments.has("--no-fail-fast"),
        warnings: Vec::new(),
    })
}
