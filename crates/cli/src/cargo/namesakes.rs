//! Tells apart the test binaries of targets that have one name, such as `src/lib.rs` and
//! `src/main.rs`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::{Deserialize, Serialize};

/// A target, as `cargo metadata` describes it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    /// The metadata leaves this out.
    #[serde(default)]
    package: String,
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
    pub fn new(workspace_root: &Path) -> Self {
        Self {
            workspace_root: workspace_root.into(),
            targets: Vec::new(),
        }
    }

    pub fn add(&mut self, package: &str, targets: &[Target]) {
        let mut counts = HashMap::<String, usize>::new();
        for target in targets {
            *counts.entry(target.crate_name()).or_default() += 1;
        }
        let shared = targets
            .iter()
            .filter(|target| counts[&target.crate_name()] > 1);
        self.targets.extend(shared.map(|target| Target {
            package: package.into(),
            ..target.clone()
        }));
    }

    pub fn kind(&self, program: &Path) -> Option<String> {
        let (name, _hash) = program.file_stem()?.to_str()?.rsplit_once('-')?;
        let named: Vec<_> = (self.targets.iter())
            .filter(|target| target.crate_name() == name)
            .collect();
        named.first()?;
        let Ok(dep_info) = fs::read_to_string(program.with_extension("d")) else {
            return kind_by_nextest(&named);
        };
        let source = self.workspace_root.join(first_source(&dep_info)?);
        let target = named.iter().find(|target| target.src_path == source)?;
        let kinds = ["bin", "test", "bench", "example"];
        kinds
            .into_iter()
            .find(|kind| target.is(kind))
            .map(Into::into)
    }
}

/// An archive has no dep-info. nextest says `PACKAGE`, `PACKAGE::TEST` or `PACKAGE::KIND/NAME`.
fn kind_by_nextest(named: &[&Target]) -> Option<String> {
    let id = env::var("NEXTEST_BINARY_ID").ok()?;
    let (package, binary) = id.split_once("::")?;
    let kind = binary.split_once('/').map_or("test", |(kind, _)| kind);
    (named.iter().any(|target| target.package == package)).then(|| kind.into())
}

/// A dep-info file starts with `OUTPUT: SOURCE...`, and has a backslash before a space in a path.
fn first_source(dep_info: &str) -> Option<String> {
    let line = dep_info.lines().next()?.replace("\\ ", "\0");
    let (_, sources) = line.split_once(": ")?;
    Some(sources.split(' ').next()?.replace('\0', " "))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use crate::cargo::Workspace;

    #[test]
    fn binaries_that_cargo_builds_are_told_apart() {
        let folder = tempfile::TempDir::with_prefix("a package ").unwrap();
        let manifest = folder.path().join("Cargo.toml");
        let sources = [
            ("src/lib.rs", None),
            ("src/main.rs", Some("bin")),
            ("tests/one-name.rs", Some("test")),
            ("tests/unique.rs", None),
            ("benches/one_name.rs", Some("bench")),
            ("examples/one-name/main.rs", Some("example")),
        ];
        std::fs::write(&manifest, "[package]\nname = 'one-name'\n[workspace]").unwrap();
        for (source, _) in sources {
            let path = folder.path().join(source);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "fn main() {}").unwrap();
        }
        let built = Command::new(env!("CARGO"))
            .args([
                "test",
                "--no-run",
                "--all-targets",
                "--target-dir=target",
                "--color=never",
            ])
            .current_dir(folder.path())
            .output();
        let built = String::from_utf8(built.unwrap().stderr).unwrap();
        let namesakes = Workspace::of(&["-m".into(), manifest.into()])
            .unwrap()
            .namesakes();
        for (source, kind) in sources {
            let (_, rest) = built.split_once(&format!("{source} (")).expect(&built);
            let program = folder.path().join(rest.split_once(')').unwrap().0);
            assert_eq!(namesakes.kind(&program).as_deref(), kind, "{source}");
        }
    }
}
