//! Gets the plug-in into a pytest that has not installed it.
//!
//! The plug-in is a distribution in a folder on `PYTHONPATH`, which pytest finds by its entry point.
//! If a script replaces that variable, pytest then runs without it. Naming it in `PYTEST_PLUGINS`
//! also works when entry points are turned off, but a name that cannot be imported is fatal.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::line::Start;
use crate::watcher::Watcher;

const PACKAGE: &str = "_hostalloc_pytest";
const MODULES: [(&str, &str); 7] = [
    ("__init__", include_str!("plugin/__init__.py")),
    ("channel", include_str!("plugin/channel.py")),
    ("executor", include_str!("plugin/executor.py")),
    ("hooks", include_str!("plugin/hooks.py")),
    ("leader", include_str!("plugin/leader.py")),
    ("replay", include_str!("plugin/replay.py")),
    ("terminal", include_str!("plugin/terminal.py")),
];
/// Holds the folder of one process's files.
const VARIABLE: &str = "__HOSTALLOC_PYTEST";

pub struct Injection {
    folder: TempDir,
    is_named: bool,
}

impl Injection {
    pub fn new(watcher: &Watcher, start: Start) -> io::Result<Self> {
        let folder = match watcher.run.0.to_str().is_some_and(|it| !it.contains(':')) {
            true => TempDir::with_prefix_in("pytest-", &watcher.run.0)?,
            false => TempDir::with_prefix("hostalloc-")?,
        };
        let version = env!("CARGO_PKG_VERSION");
        let package = folder.path().join(PACKAGE);
        let distribution = (folder.path()).join(format!("hostalloc_runner-{version}.dist-info"));
        fs::create_dir(&package)?;
        for (name, source) in MODULES {
            fs::write(package.join(format!("{name}.py")), source)?;
        }
        fs::create_dir(&distribution)?;
        let metadata = format!("Metadata-Version: 2.1\nName: hostalloc\nVersion: {version}\n");
        fs::write(distribution.join("METADATA"), metadata)?;
        let entry_point = format!("[pytest11]\n{PACKAGE} = {PACKAGE}\n");
        fs::write(distribution.join("entry_points.txt"), entry_point)?;
        let has_no_autoload = watcher.has_argument("--disable-plugin-autoload")
            || env::var_os("PYTEST_DISABLE_PLUGIN_AUTOLOAD").is_some_and(|it| !it.is_empty());
        Ok(Self {
            folder,
            is_named: start == Start::Direct || has_no_autoload,
        })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Has `command` load the plug-in, which finds its `plan` and its other files in `folder`.
    pub fn attach(&self, command: &mut Command, folder: &Path, mut plan: Value) -> io::Result<()> {
        let path = self.folder().to_string_lossy();
        let injected = [
            ("PYTHONPATH", ":", &*path),
            ("PYTEST_PLUGINS", ",", PACKAGE),
        ];
        let injected = &injected[..1 + usize::from(self.is_named)];
        for (name, separator, ours) in injected {
            let mut value = env::var_os(name).unwrap_or_default();
            value.extend((!value.is_empty()).then(|| OsString::from(separator)));
            value.push(ours);
            command.env(name, value);
        }
        plan["injected"] = json!(injected);
        fs::create_dir(folder)?;
        command.env(VARIABLE, folder);
        fs::write(folder.join("plan"), plan.to_string())
    }
}
