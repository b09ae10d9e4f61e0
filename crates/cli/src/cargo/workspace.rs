//! What `cargo metadata` says of the workspace.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use serde::Deserialize;

use super::arguments::Arguments;
use super::command;
use super::namesakes::Target;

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
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
}

impl Workspace {
    pub fn around_here() -> Option<Self> {
        let here = env::current_dir().ok()?;
        let has_manifest = |folder: &Path| folder.join("Cargo.toml").is_file();
        here.ancestors().any(has_manifest).then(|| Self::of(&[]))?
    }

    /// `None` if Cargo finds none. It will say why when it is run.
    pub fn of(words: &[OsString]) -> Option<Self> {
        let arguments = Arguments(words);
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

    pub(super) fn all_are_default_members(&self) -> bool {
        self.workspace_default_members.len() == self.packages.len()
    }

    pub(super) fn targets_by_package(&self) -> impl Iterator<Item = &[Target]> {
        self.packages.iter().map(|package| &*package.targets)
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
