//! Whether a test binary's sources are still those that it was started with.
//!
//! Snapshot tools rewrite a source by line number, and keep track of their own edits only within a
//! process. A second process of the same binary would write into the wrong lines.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

/// Each file, with when it was last changed.
pub struct Sources(Vec<(PathBuf, Option<SystemTime>)>);

impl Sources {
    /// From the dep-info file that rustc leaves beside the binary.
    pub fn of(program: &Path) -> Self {
        let listing = fs::read_to_string(program.with_extension("d")).unwrap_or_default();
        // Each source has a rule of its own, with nothing after the colon.
        let rules = listing.lines().filter_map(|line| line.strip_suffix(':'));
        let names: Vec<_> = rules.map(|name| name.replace("\\ ", " ")).collect();
        // The paths start at the workspace's root, and tests run in their package's folder.
        let here = env::current_dir().unwrap_or_default();
        let has_all = |root: &&Path| names.iter().all(|name| root.join(name).exists());
        let root = here.ancestors().find(has_all).unwrap_or(&here);
        // A test may well write to a data file that the binary includes.
        let code = names
            .iter()
            .filter(|name| name.ends_with(".rs"))
            .map(|name| root.join(name));
        Self(code.map(|path| (path.clone(), changed_at(&path))).collect())
    }

    pub fn changed(&self) -> Option<String> {
        let (path, _) = self
            .0
            .iter()
            .find(|(path, then)| changed_at(path) != *then)?;
        let here = env::current_dir().unwrap_or_default();
        Some(
            path.strip_prefix(here)
                .unwrap_or(path)
                .display()
                .to_string(),
        )
    }
}

fn changed_at(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}
