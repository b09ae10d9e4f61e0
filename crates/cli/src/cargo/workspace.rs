//! What `cargo metadata` says of the workspace.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::process::Stdio;
use std::{env, fs};

use serde::Deserialize;

use super::arguments::Arguments;
use super::namesakes::{Namesakes, Target};
use super::reused;

#[derive(Deserialize)]
pub struct Workspace {
    pub workspace_root: PathBuf,
    pub target_directory: PathBuf,
    workspace_members: Vec<String>,
    #[serde(default)]
    workspace_default_members: Vec<String>,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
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
        let arguments = Arguments::new(words);
        let stored = reused::metadata(&arguments, "cargo-metadata").ok()?;
        let mut workspace = stored.or_else(|| Self::ask_cargo(&arguments))?;
        let remapped = |option| path::absolute(arguments.value(option)?).ok();
        if let Some(root) = remapped("--workspace-remap") {
            workspace.target_directory = root.join("target");
            workspace.workspace_root = root;
        }
        if let Some(target) = remapped("--target-dir-remap") {
            workspace.target_directory = target;
        }
        Some(workspace)
    }

    fn ask_cargo(arguments: &Arguments) -> Option<Self> {
        let mut metadata = super::cargo();
        metadata.args(["metadata", "--no-deps", "--offline", "--format-version=1"]);
        for names in [&["--manifest-path", "-m"][..], &["--config"]] {
            for value in arguments.values(names) {
                metadata.args([names[0], &value]);
            }
        }
        if let Some(folder) = arguments.value("--target-dir") {
            metadata.env("CARGO_TARGET_DIR", folder);
        }
        serde_json::from_slice(&metadata.stderr(Stdio::null()).output().ok()?.stdout).ok()
    }

    pub(super) fn all_are_default_members(&self) -> bool {
        self.workspace_default_members.len() == self.workspace_members.len()
    }

    pub(super) fn namesakes(&self) -> Namesakes {
        let mut namesakes = Namesakes::new(&self.workspace_root);
        for package in &self.packages {
            namesakes.add(&package.name, &package.targets);
        }
        namesakes
    }

    pub(super) fn uses_the_allocator(&self) -> bool {
        let mut dependencies = (self.packages.iter()).flat_map(|package| &package.dependencies);
        dependencies.any(|dependency| dependency.name == "hostalloc")
            || fs::read_to_string(self.workspace_root.join("Cargo.lock"))
                .is_ok_and(|lock| lock.contains("name = \"hostalloc\""))
    }
}
