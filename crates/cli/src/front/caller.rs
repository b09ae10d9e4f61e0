//! The name that another test runner has for the program that it starts through `hostalloc run`.

use std::ffi::OsString;
use std::path::Path;
use std::{env, fs};

/// Their programs' own names repeat from one package to the next, and their arguments hold paths
/// that change from run to run.
pub fn test_name(command: &[OsString]) -> Option<String> {
    bazel_target(Path::new(&command[0])).or_else(|| go_package(command))
}

fn bazel_target(program: &Path) -> Option<String> {
    // A program that the test starts has the same variables.
    env::var_os("TEST_BINARY").filter(|binary| program.ends_with(binary))?;
    let target = env::var("TEST_TARGET").ok()?;
    let shard = env::var("TEST_SHARD_INDEX").map(|index| format!(" (shard {index})"));
    Some(target + &shard.unwrap_or_default())
}

/// `go test` starts a package's program in that package's folder.
fn go_package(command: &[OsString]) -> Option<String> {
    let is_from_go = command.iter().any(|word| word == "-test.paniconexit0");
    let here = env::current_dir().ok().filter(|_| is_from_go)?;
    let module = here.ancestors().find_map(|root| {
        let text = fs::read_to_string(root.join("go.mod")).ok()?;
        let mut words = text
            .lines()
            .flat_map(|line| line.split("//").take(1))
            .flat_map(str::split_whitespace);
        let module = words
            .find(|&word| word == "module")
            .and(words.find(|&word| word != "("))?;
        let module = Path::new(module.trim_matches(['"', '`']));
        Some(
            module
                .components()
                .chain(here.strip_prefix(root).ok()?.components())
                .collect(),
        )
    });
    Some(module.unwrap_or(here).to_string_lossy().into())
}
