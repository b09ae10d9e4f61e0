//! Where a folder that a setting names really is.

use std::env;
use std::path::{Path, PathBuf};

use once_cell::race::OnceBox;

/// Takes a relative `folder` from where the user typed it, so that all tests mean the same one.
pub(crate) fn as_typed(folder: &Path) -> PathBuf {
    // Read once, as a test may change the working folder.
    static ORIGIN: OnceBox<PathBuf> = OnceBox::new();
    ORIGIN.get_or_init(|| Box::new(origin())).join(folder)
}

/// Cargo and nextest start each test in its package's folder, but pass on the shell's `PWD`.
fn origin() -> PathBuf {
    let shell = env::var_os("PWD").map(PathBuf::from);
    shell
        .filter(|shell| shell.is_absolute() && env::var_os("CARGO_MANIFEST_DIR").is_some())
        .unwrap_or_else(|| env::current_dir().unwrap_or_default())
}
