//! Tells apart the test binaries of targets that have one name, such as `src/lib.rs` and
//! `src/main.rs`.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A target, as `cargo metadata` describes it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    name: String,
    kind: Vec<String>,
    src_path: PathBuf,
}

impl Target {
    fn crate_name(&self) -> String {
        self.name.replace('-', "_")
    }

    fn is(&self, kind: &str) -> bool {
        self.kind.iter().any(|own| own == kind)
    }
}

/// The targets that have the name of another in their package.
#[derive(Default, Serialize, Deserialize)]
pub struct Namesakes {
    workspace_root: PathBuf,
    targets: Vec<Target>,
}

impl Namesakes {
    pub fn among<'a>(workspace_root: &Path, packages: impl Iterator<Item = &'a [Target]>) -> Self {
        let of_package = |targets: &'a [Target]| {
            targets.iter().filter(move |target| {
                let name = target.crate_name();
                targets
                    .iter()
                    .filter(|other| other.crate_name() == name)
                    .count()
                    > 1
            })
        };
        Self {
            workspace_root: workspace_root.into(),
            targets: packages.flat_map(of_package).cloned().collect(),
        }
    }

    pub fn kind(&self, program: &Path) -> Option<String> {
        let (name, _hash) = program.file_stem()?.to_str()?.rsplit_once('-')?;
        let named: Vec<_> = (self.targets.iter())
            .filter(|target| target.crate_name() == name)
            .collect();
        named.first()?;
        let dep_info = fs::read_to_string(program.with_extension("d")).ok()?;
        let source = self.workspace_root.join(first_source(&dep_info)?);
        let target = named.iter().find(|target| target.src_path == source)?;
        let kinds = ["bin", "test", "bench", "example"];
        kinds
            .into_iter()
            .find(|kind| target.is(kind))
            .map(Into::into)
    }
}

/// A dep-info file starts with `OUTPUT: SOURCE...`, and has a backslash before a space in a path.
fn first_source(dep_info: &str) -> Option<String> {
    let line = dep_info.lines().next()?.replace("\\ ", "\0");
    let (_, sources) = line.split_once(": ")?;
    Some(sources.split(' ').next()?.replace('\0', " "))
}
