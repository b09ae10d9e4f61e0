//! What Cargo is about to do, and how a watcher gets between it and the tests.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::runner::plan::{Plan, Target, WATCH_ARGUMENT};

/// Arguments that leave no test out, and whether each takes a value.
const SELECT_NOTHING: [(&str, bool); 25] = [
    ("--", false),
    ("--all", false),
    ("--all-features", false),
    ("--color", true),
    ("--config", true),
    ("--features", true),
    ("--frozen", false),
    ("--include-ignored", false),
    ("--jobs", true),
    ("--locked", false),
    ("--manifest-path", true),
    ("--no-capture", false),
    ("--no-fail-fast", false),
    ("--nocapture", false),
    ("--offline", false),
    ("--profile", true),
    ("--quiet", false),
    ("--release", false),
    ("--target", true),
    ("--target-dir", true),
    ("--test-threads", true),
    ("--workspace", false),
    ("-j", true),
    ("-q", false),
    ("-r", false),
];

pub fn command() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// What the user wrote for Cargo and the harness.
#[derive(Clone, Copy)]
pub struct Arguments<'a>(pub &'a [OsString]);

impl<'a> Arguments<'a> {
    fn for_cargo(self) -> impl Iterator<Item = &'a str> {
        let words = self.0.iter().map(|word| word.to_str().unwrap_or_default());
        words.take_while(|&word| word != "--")
    }

    pub fn has(self, flag: &str) -> bool {
        self.for_cargo().any(|word| word == flag)
    }

    fn values(self, option: &str) -> Vec<&'a str> {
        let (mut words, mut values) = (self.for_cargo(), Vec::new());
        while let Some(word) = words.next() {
            match word.strip_prefix(option) {
                Some("") => values.extend(words.next()),
                Some(rest) => values.extend(rest.strip_prefix('=')),
                None => {}
            }
        }
        values
    }

    /// As its folder is named.
    pub fn profile(self, option: &str) -> &'a str {
        match self.values(option).pop() {
            Some("dev" | "test") => "debug",
            Some("bench") => "release",
            Some(other) => other,
            None if self.has("--release") || self.has("-r") => "release",
            None => "debug",
        }
    }

    pub fn select_everything(self, workspace: &Workspace) -> bool {
        let mut words = self.0.iter().map(|word| word.to_string_lossy());
        while let Some(word) = words.next() {
            let name = word.split('=').next().unwrap_or_default();
            match SELECT_NOTHING.iter().find(|(known, _)| *known == name) {
                Some((_, true)) if name == word => drop(words.next()),
                Some(_) => {}
                None => return false,
            }
        }
        self.has("--workspace")
            || self.has("--all")
            || workspace.workspace_default_members.len() == workspace.packages.len()
    }

    /// The runner that `--config` gives `triple`.
    fn runner(self, triple: &str) -> Option<toml::Value> {
        self.values("--config").iter().rev().find_map(|value| {
            let text = fs::read_to_string(value).unwrap_or(value.to_string());
            let table: toml::Table = text.parse().ok()?;
            table.get("target")?.get(triple)?.get("runner").cloned()
        })
    }
}

/// Part of `cargo metadata`.
#[derive(Deserialize)]
pub struct Workspace {
    pub workspace_root: PathBuf,
    pub target_directory: PathBuf,
    #[serde(default)]
    workspace_default_members: Vec<String>,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
}

impl Workspace {
    pub fn around_here() -> Option<Self> {
        let here = env::current_dir().ok()?;
        let has_manifest = |folder: &Path| folder.join("Cargo.toml").is_file();
        here.ancestors()
            .any(has_manifest)
            .then(|| Self::of(Arguments(&[])))?
    }

    /// `None` if Cargo finds none. It will say why when it is run.
    pub fn of(arguments: Arguments<'_>) -> Option<Self> {
        let mut metadata = command();
        metadata.args(["metadata", "--no-deps", "--offline", "--format-version=1"]);
        for option in ["--manifest-path", "--config"] {
            for value in arguments.values(option) {
                metadata.args([option, value]);
            }
        }
        if let Some(folder) = arguments.values("--target-dir").pop() {
            metadata.env("CARGO_TARGET_DIR", folder);
        }
        serde_json::from_slice(&metadata.stderr(Stdio::null()).output().ok()?.stdout).ok()
    }

    /// Unoptimised, the allocator slows every test down. The user's own choice stands.
    pub fn optimise_the_allocator(&self, cargo: &mut Command) {
        let read = |name| fs::read_to_string(self.workspace_root.join(name)).unwrap_or_default();
        let mut dependencies = (self.packages.iter()).flat_map(|package| &package.dependencies);
        let is_used = dependencies.any(|dependency| dependency.name == "hostalloc")
            || read("Cargo.lock").contains("name = \"hostalloc\"");
        let manifest: Option<toml::Value> = toml::from_str(&read("Cargo.toml")).ok();
        let chosen = ["profile", "dev", "package", "hostalloc", "opt-level"]
            .iter()
            .fold(manifest.as_ref(), |value, key| value?.get(key));
        if is_used && chosen.is_none() {
            cargo.args(["--config", "profile.dev.package.hostalloc.opt-level=2"]);
        }
    }
}

/// Makes a watcher the runner of each target, and notes in `plan` what that displaces.
///
/// Returns arguments that must come after the user's own for Cargo.
pub fn interpose(
    cargo: &mut Command,
    arguments: Arguments<'_>,
    plan: &mut Plan,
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

    let program = watcher_without_spaces(cargo, plan)?;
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
    plan.targets = by_triple;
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
fn watcher_without_spaces(cargo: &mut Command, plan: &mut Plan) -> Result<String> {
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
    plan.path_before = Some(before);
    Ok(path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into())
}
