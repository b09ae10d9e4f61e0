//! Starts a test binary as Cargo started this one.

use std::env;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The words of the variable that names Cargo's runner for this target, such as Valgrind or QEMU.
///
/// hostalloc's own is left out: it already watches whatever this process starts.
pub fn target_runner() -> Option<Vec<String>> {
    let triple = env!("TARGET_TRIPLE").replace(['-', '.'], "_");
    let variable = format!("CARGO_TARGET_{}_RUNNER", triple.to_uppercase());
    // Cargo splits it at spaces, and knows no quoting.
    let words = env::var(variable).ok()?;
    let words = Vec::from_iter(words.split_whitespace().map(String::from));
    let program = Path::new(words.first()?).file_stem()?;
    let is_ours = program == "hostalloc" || program == "cargo-hostalloc";
    (cfg!(unix) && !is_ours).then_some(words)
}

/// A command that runs `program` under the target runner, if there is one.
pub fn through_target_runner(program: impl AsRef<OsStr>) -> Command {
    let Some(words) = target_runner() else {
        return Command::new(program);
    };
    let runner = Path::new(&words[0]);
    // Cargo takes a relative path from where it was started, which is not where tests run.
    let mut command = Command::new(match runner.components().count() {
        1 => runner.into(),
        _ => crate::testing::records::folder::as_typed(runner),
    });
    command.args(&words[1..]).arg(program);
    command
}

/// A rebuild during the run unlinks the file, which Linux can still start.
pub fn this_executable() -> io::Result<PathBuf> {
    let path = env::current_exe()?;
    let is_unlinked = cfg!(target_os = "linux") && !path.exists();
    Ok(match is_unlinked {
        true => Path::new("/proc")
            .join(std::fs::read_link("/proc/self")?)
            .join("exe"),
        false => path,
    })
}
