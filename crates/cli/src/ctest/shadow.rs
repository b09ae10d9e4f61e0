//! A folder that ctest takes for the build folder.
//!
//! Its list of tests defines `add_test` anew and then reads the build's own list. Everything else
//! in it is a link to the build folder, so ctest finds its settings and keeps its logs there. It
//! stays after the run, since ctest prints paths that lead through it.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind, Write};
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::plan::RUN_VARIABLE;
use crate::store;

/// In the run's folder.
pub const LAUNCHER_FILE: &str = "launcher.cmake";
const LISTS: [&str; 2] = ["CTestTestfile.cmake", "DartTestfile.txt"];
/// Each names the build folder, and ctest goes there if it reads one.
const SETTINGS: [&str; 2] = ["CTestConfiguration.ini", "DartConfiguration.tcl"];

pub struct Shadow {
    pub folder: PathBuf,
    build: PathBuf,
}

pub fn has_tests(build: &Path) -> bool {
    LISTS.iter().any(|list| build.join(list).is_file())
}

/// As one argument in CMake's language.
pub fn quoted(text: &str) -> String {
    let escaped = text
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('$', "\\$");
    format!("\"{escaped}\"")
}

impl Shadow {
    /// Runs of one build share it, so nothing in it is particular to a run.
    pub fn of(build: &Path, store: &Path) -> io::Result<Self> {
        let folder = store.join(format!("ctest-{:016x}", store::digest(build)));
        fs::create_dir_all(&folder)?;
        // If the build folder cannot be written, ctest keeps its logs here.
        let _ = fs::create_dir_all(build.join("Testing"));
        for entry in fs::read_dir(build)? {
            let name = entry?.file_name();
            match is_ours(&name) {
                true => Ok(()),
                false => symlink(build.join(&name), folder.join(&name)),
            }
            .or_else(|error| {
                (error.kind() == ErrorKind::AlreadyExists)
                    .then_some(())
                    .ok_or(error)
            })?;
        }
        let shadow = Self {
            folder,
            build: build.into(),
        };
        let real = quoted(&build.to_string_lossy());
        let list =
            format!("include(\"$ENV{{{RUN_VARIABLE}}}/{LAUNCHER_FILE}\")\nsubdirs({real})\n");
        shadow.write(LISTS[0], list.as_bytes())?;
        for name in SETTINGS {
            match fs::read(build.join(name)) {
                Ok(settings) => {
                    let folder = shadow.folder.as_os_str().as_encoded_bytes();
                    shadow.write(
                        name,
                        &[&settings, &b"\nBuildDirectory: "[..], folder, b"\n"].concat(),
                    )?
                }
                Err(_) => drop(fs::remove_file(shadow.folder.join(name))),
            }
        }
        Ok(shadow)
    }

    fn write(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(self.folder.with_file_name(""))?;
        file.write_all(contents)?;
        file.persist(self.folder.join(name))
            .map(drop)
            .map_err(Into::into)
    }

    /// Moves what has been written here by a relative path, as a preset's JUnit file is.
    pub fn hand_back(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let name = entry.file_name();
            if !entry.file_type()?.is_symlink() && !is_ours(&name) && name != "Testing" {
                move_to(&entry.path(), &self.build.join(name))?;
            }
        }
        Ok(())
    }
}

fn is_ours(name: &OsStr) -> bool {
    LISTS.iter().chain(&SETTINGS).any(|ours| name == *ours)
}

/// The two may be on different file systems.
fn move_to(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::copy(from, to).and_then(|_| fs::remove_file(from));
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        move_to(&from.join(&name), &to.join(&name))?;
    }
    fs::remove_dir(from)
}
