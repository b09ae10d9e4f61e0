//! nextest's wrapper scripts, which by default take the place of the target runner, and so of the
//! watcher.
//!
//! nextest gets a copy of its configuration in which each wrapper only tells the watcher which
//! wrapper it stands for. The watcher then starts the real one, as nextest would have.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempPath};
use toml::{Value, toml};

use super::Workspace;
use super::arguments::Arguments;
use super::config;

/// Holds the number of the wrapper.
pub const WRAPPER_VARIABLE: &str = "__HOSTALLOC_WRAPPER";

/// Where the user's target runner goes, in nextest's words.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum TargetRunner {
    #[default]
    Ignore,
    OverridesWrapper,
    WithinWrapper,
    AroundWrapper,
}

#[derive(Serialize, Deserialize)]
pub struct Wrapper {
    program: PathBuf,
    arguments: Vec<String>,
    variables: BTreeMap<String, String>,
    /// The target folder, if the program is relative to that.
    target_directory: Option<PathBuf>,
    target_runner: TargetRunner,
}

impl Wrapper {
    fn parse(script: &Value, workspace: &Workspace) -> Result<Self> {
        let command = script.get("command").context("it has no `command`")?;
        let line = match command.get("command-line").unwrap_or(command) {
            Value::String(line) => shell_words::split(line)?,
            list => list.clone().try_into()?,
        };
        let (program, arguments) = line.split_first().context("its command is empty")?;
        let mut wrapper = Self {
            program: program.into(),
            arguments: arguments.into(),
            variables: optional(command.get("env"))?,
            target_directory: None,
            target_runner: optional(script.get("target-runner"))?,
        };
        match &*optional::<String>(command.get("relative-to"))? {
            "" | "none" => {}
            "workspace-root" => wrapper.program = workspace.workspace_root.join(program),
            "target" => wrapper.target_directory = Some(workspace.target_directory.clone()),
            other => bail!("`relative-to` is {other:?}"),
        }
        Ok(wrapper)
    }

    /// What goes before `binary`, and the variables to set.
    pub fn with(
        &self,
        runner: &[OsString],
        binary: &Path,
    ) -> (Vec<OsString>, BTreeMap<String, String>) {
        let program = match &self.target_directory {
            None => self.program.clone(),
            // An archive's target folder is wherever nextest has unpacked it.
            Some(target) => (binary.ancestors().filter(|_| !binary.starts_with(target)))
                .map(|folder| folder.join(&self.program))
                .find(|program| program.is_file())
                .unwrap_or(target.join(&self.program)),
        };
        let own: Vec<OsString> = [program.into()]
            .into_iter()
            .chain(self.arguments.iter().map(Into::into))
            .collect();
        let line = match self.target_runner {
            TargetRunner::OverridesWrapper if !runner.is_empty() => {
                return (runner.into(), BTreeMap::new());
            }
            TargetRunner::Ignore | TargetRunner::OverridesWrapper => own,
            TargetRunner::WithinWrapper => [&own, runner].concat(),
            TargetRunner::AroundWrapper => [runner, &own].concat(),
        };
        (line, self.variables.clone())
    }
}

fn optional<T: Default + serde::de::DeserializeOwned>(value: Option<&Value>) -> Result<T> {
    Ok(value
        .cloned()
        .map(Value::try_into)
        .transpose()?
        .unwrap_or_default())
}

/// The wrapper that this watcher was started for.
pub fn chosen(wrappers: &[Wrapper]) -> Option<&Wrapper> {
    wrappers.get(env::var(WRAPPER_VARIABLE).ok()?.parse::<usize>().ok()?)
}

/// The wrappers that were taken over, and the copies that nextest is to read.
#[derive(Default)]
pub struct Replaced {
    pub wrappers: Vec<Wrapper>,
    pub copies: Vec<TempPath>,
    pub warnings: Vec<String>,
}

impl Replaced {
    /// Points `arguments` at the copies.
    pub fn all(arguments: &mut Arguments, workspace: &Workspace) -> Self {
        let mut replaced = Self::default();
        let usual = workspace.workspace_root.join(".config/nextest.toml");
        let file = arguments
            .value("--config-file")
            .map_or(usual, PathBuf::from);
        if let Some(copy) = replaced.copy(&file, workspace) {
            arguments.remove("--config-file");
            arguments
                .for_cargo
                .splice(..0, ["--config-file".into(), copy.into()]);
        }
        for value in arguments.remove("--tool-config-file").into_iter().rev() {
            let copied = value.split_once(':').and_then(|(tool, file)| {
                Some(format!(
                    "{tool}:{}",
                    replaced.copy(file.as_ref(), workspace)?.display()
                ))
            });
            let option = format!("--tool-config-file={}", copied.unwrap_or(value));
            arguments.for_cargo.insert(0, option.into());
        }
        replaced
    }

    /// `None` if nextest is to read the file itself. It will say so if it cannot.
    fn copy(&mut self, file: &Path, workspace: &Workspace) -> Option<PathBuf> {
        let mut table = config::read(file).ok()?;
        let scripts = table
            .get_mut("scripts")?
            .get_mut("wrapper")?
            .as_table_mut()?;
        for (name, script) in scripts {
            match Wrapper::parse(script, workspace) {
                Ok(wrapper) => {
                    let marker = format!("{WRAPPER_VARIABLE}={}", self.wrappers.len());
                    *script = Value::Table(toml! {
                        command = ["/usr/bin/env", marker]
                        target-runner = "within-wrapper"
                    });
                    self.wrappers.push(wrapper);
                }
                Err(error) => self.warnings.push(format!(
                    "cannot read the wrapper script {name:?} in {}, so its tests may run unwatched: {error}",
                    file.display()
                )),
            }
        }
        let write = || {
            let mut copy = NamedTempFile::with_suffix("-nextest.toml")?;
            copy.write_all(toml::to_string(&table)?.as_bytes())?;
            anyhow::Ok(copy.into_temp_path())
        };
        match write() {
            Ok(copy) => {
                self.copies.push(copy);
                Some(self.copies.last()?.to_path_buf())
            }
            Err(error) => {
                self.warnings.push(format!(
                    "cannot make a copy of {}, so tests that have a wrapper script may run unwatched: {error}",
                    file.display()
                ));
                None
            }
        }
    }
}
