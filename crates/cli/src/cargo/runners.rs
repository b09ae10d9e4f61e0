//! How a watcher becomes the target runner, and how it starts what it has displaced.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{self, Command};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toml::Value;

use super::arguments::Arguments;
use super::config::{self, Config, Origin};
use super::namesakes::Namesakes;
use super::targets::Target;
use super::wrappers::{self, WRAPPER_VARIABLE, Wrapper};
use super::{Tool, WATCH_ARGUMENT};

/// What a watcher needs to start a test binary as Cargo or nextest would have.
#[derive(Default, Serialize, Deserialize)]
pub struct Runners {
    /// The user's own runner for each triple. It is empty if there is none.
    by_triple: BTreeMap<String, Vec<OsString>>,
    /// Variables that name a runner. Cargo does not get them, but tests do.
    pub(super) withheld: BTreeMap<String, OsString>,
    pub(super) wrappers: Vec<Wrapper>,
    pub(super) namesakes: Namesakes,
}

impl Runners {
    /// The program under the user's own runner, with no trace of ours: a test may call Cargo.
    pub fn command(&self, triple: &str, program: &OsStr) -> Command {
        let runner = self.by_triple.get(triple).cloned().unwrap_or_default();
        let (mut line, variables) = match wrappers::chosen(&self.wrappers) {
            Some(wrapper) => wrapper.with(&runner, program.as_ref()),
            None => (runner, BTreeMap::new()),
        };
        line.push(program.into());
        let mut command = Command::new(&line[0]);
        command.args(&line[1..]).env_remove(WRAPPER_VARIABLE);
        command.envs(&self.withheld).envs(variables);
        command
    }

    /// `bin`, `test`, `bench` or `example`, if the name alone does not tell which target this is.
    pub fn kind(&self, program: &Path) -> Option<String> {
        self.namesakes.kind(program)
    }

    /// Makes a watcher the runner of `target`. An argument does that, since a variable would reach
    /// every Cargo that a build script or a setup script starts.
    pub(super) fn interpose(
        &mut self,
        tool: Tool,
        target: &Target,
        config: &Config,
        arguments: &mut Arguments,
    ) -> Result<()> {
        let runner = target.users_runner(tool, config)?;
        if self
            .by_triple
            .insert(target.triple.clone(), runner)
            .is_some()
        {
            return Ok(());
        }
        let key = target.key(tool, "runner");
        // Some versions of Cargo put the variable before a list that `--config` gives.
        let variable = config::variable(&key);
        self.withheld
            .extend(env::var_os(&variable).map(|value| (variable, value)));

        // Cargo will not replace a string with a list.
        let mut written = config
            .0
            .iter()
            .filter(|layer| layer.origin != Origin::Environment);
        let is_string = matches!(
            written.find_map(|layer| layer.get(&key)),
            Some(Value::String(_))
        );
        let line = [&own_path(is_string)?, WATCH_ARGUMENT, &target.triple];
        let argument = match is_string {
            true => config::argument(&key, line.join(" ")),
            false => config::argument(&key, line.to_vec()),
        };
        // Of several, Cargo takes the last and nextest the first.
        match tool {
            Tool::Test => arguments.for_cargo.push(argument),
            Tool::Nextest => arguments.for_cargo.insert(0, argument),
        }
        Ok(())
    }
}

/// A path to this program that stays one word. `env`, which stands in for a wrapper script, would
/// take a word with `=` for a variable.
fn own_path(is_split_at_spaces: bool) -> Result<String> {
    let breaks = |c: char| c == '=' || (is_split_at_spaces && c.is_whitespace());
    let path = env::current_exe()?.into_os_string().into_string().ok();
    Ok(path
        .filter(|path| !path.contains(breaks))
        .unwrap_or(format!("/proc/{}/exe", process::id())))
}
