//! How a watcher gets between Cargo and the tests.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::WATCH_ARGUMENT;
use super::arguments::Arguments;
use super::namesakes::Namesakes;

/// What a watcher needs to start a test binary as Cargo would have.
#[derive(Default, Serialize, Deserialize)]
pub struct Runners {
    targets: BTreeMap<String, Target>,
    path_before: Option<OsString>,
    pub(super) namesakes: Namesakes,
}

#[derive(Serialize, Deserialize)]
struct Target {
    runner: Vec<OsString>,
    variable: String,
    before: Option<OsString>,
}

impl Runners {
    /// The program under the user's own runner, with no trace of ours: a test may call Cargo.
    pub fn command(&self, triple: &str, program: &OsStr) -> Command {
        let runner = self
            .targets
            .get(triple)
            .into_iter()
            .flat_map(|target| &target.runner);
        let mut words = runner.map(OsString::as_os_str).chain([program]);
        let mut command = Command::new(words.next().expect("the line has a program"));
        command.args(words);
        for target in self.targets.values() {
            match &target.before {
                Some(value) => command.env(&target.variable, value),
                None => command.env_remove(&target.variable),
            };
        }
        if let Some(path) = &self.path_before {
            command.env("PATH", path);
        }
        command
    }

    /// `bin`, `test`, `bench` or `example`, if the name alone does not tell which target this is.
    pub fn kind(&self, program: &Path) -> Option<String> {
        self.namesakes.kind(program)
    }
}

/// Makes a watcher the runner of each target, and notes in `runners` what that displaces.
///
/// Returns arguments that must come after the user's own for Cargo.
pub fn interpose(
    cargo: &mut Command,
    arguments: Arguments<'_>,
    runners: &mut Runners,
) -> Result<Vec<String>> {
    let config = cargo_config2::Config::load().context("cannot read Cargo's configuration")?;
    let host = config.host_triple()?;
    let mut named = arguments.values("--target");
    let by_config: Vec<toml::Table> = (arguments.values("--config").iter())
        .filter_map(|value| {
            fs::read_to_string(value)
                .unwrap_or(value.to_string())
                .parse()
                .ok()
        })
        .collect();
    if named.is_empty() {
        named.extend(
            by_config
                .iter()
                .rev()
                .find_map(|table| table.get("build")?.get("target")?.as_str()),
        );
    }
    let named = (named.into_iter()).map(|name| if name == "host-tuple" { host } else { name });
    let mut targets = config.build_target_for_config(named)?;
    // Procedural macros are tested on the host, whatever the target.
    targets.push(host.into());

    let program = watcher_without_spaces(cargo, runners)?;
    let mut overrides = Vec::new();
    let mut by_triple = BTreeMap::new();
    for target in &targets {
        let triple = target.triple();
        let words = [program.as_str(), WATCH_ARGUMENT, triple];
        let variable = format!("CARGO_TARGET_{}_RUNNER", triple.replace(['-', '.'], "_"));
        let variable = variable.to_uppercase();
        let runner = match arguments.runner(triple) {
            Some(theirs) => {
                // Cargo will not replace a list with a string, or the reverse.
                let (ours, theirs): (toml::Value, Vec<OsString>) = match &theirs {
                    toml::Value::Array(list) => (
                        words.to_vec().into(),
                        list.iter()
                            .filter_map(|word| Some(word.as_str()?.into()))
                            .collect(),
                    ),
                    line => (
                        words.join(" ").into(),
                        line.as_str()
                            .unwrap_or_default()
                            .split_whitespace()
                            .map(Into::into)
                            .collect(),
                    ),
                };
                overrides.push(format!("--config=target.{triple:?}.runner={ours}"));
                anchored(theirs)
            }
            None => config.runner(target)?.map_or(Vec::new(), |runner| {
                [vec![runner.path.into()], runner.args].concat()
            }),
        };
        cargo.env(&variable, words.join(" "));
        let before = env::var_os(&variable);
        by_triple.insert(
            triple.to_owned(),
            Target {
                runner,
                variable,
                before,
            },
        );
    }
    runners.targets = by_triple;
    Ok(overrides)
}

/// Tests start in their package's folder, where a relative path would mean another file.
fn anchored(mut runner: Vec<OsString>) -> Vec<OsString> {
    if let Some(program) = runner.first_mut()
        && program.as_encoded_bytes().contains(&b'/')
        && let Ok(path) = std::path::absolute(&program)
    {
        *program = path.into();
    }
    runner
}

/// Cargo splits a runner at spaces, so a path that has any is replaced by a search of `PATH`.
fn watcher_without_spaces(cargo: &mut Command, runners: &mut Runners) -> Result<String> {
    let path = env::current_exe()?;
    if let Some(plain) = path
        .to_str()
        .filter(|path| !path.contains(char::is_whitespace))
    {
        return Ok(plain.into());
    }
    let before = env::var_os("PATH").unwrap_or_default();
    let folders = path
        .parent()
        .map(Into::into)
        .into_iter()
        .chain(env::split_paths(&before));
    cargo.env("PATH", env::join_paths(folders)?);
    runners.path_before = Some(before);
    Ok(path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into())
}
