//! Tells from a command line whether it runs pytest's tests, and nothing else.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::{env, iter};

/// Each has a `run` command that only prepares an environment, so it can be started again.
const LAUNCHERS: [&str; 9] = [
    "uv",
    "poetry",
    "pdm",
    "pipenv",
    "rye",
    "conda",
    "mamba",
    "micromamba",
    "coverage",
];
/// With these, pytest runs no test, or runs them over and over, or waits for a person.
const NO_PLAIN_RUN: [&str; 15] = [
    "-h",
    "--help",
    "-V",
    "--version",
    "--co",
    "--collect-only",
    "--collectonly",
    "--fixtures",
    "--fixtures-per-test",
    "--markers",
    "--cache-show",
    "-f",
    "--looponfail",
    "--pdb",
    "--trace",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    /// Python itself is started, so it will see our `PYTHONPATH`.
    Direct,
    /// A launcher or a script comes first, and may replace that variable.
    Indirect,
    /// Python is told to ignore the variable.
    Isolated,
}

/// `None` if it is another command.
pub fn recognise(program: &Path, arguments: &[OsString]) -> Option<Start> {
    let arguments = arguments.iter().map(|word| word.to_string_lossy());
    let line = Vec::from_iter(iter::once(program.to_string_lossy()).chain(arguments));
    let words = Vec::from_iter(line.iter().map(|word| &**word));
    let start = start_of(&words).filter(|_| !words.iter().any(|it| NO_PLAIN_RUN.contains(it)))?;
    Some(match start {
        Start::Direct => by_first_line(program),
        other => other,
    })
}

fn start_of(words: &[&str]) -> Option<Start> {
    let (program, rest) = words.split_first()?;
    let indirect = |start| match start {
        Start::Direct => Start::Indirect,
        other => other,
    };
    match (stem(program), rest) {
        ("pytest" | "py.test", _) => Some(Start::Direct),
        ("python" | "pypy", _) => {
            let (is_isolated, module) = python_options(rest);
            let line = Vec::from_iter(module?);
            start_of(&line).map(|start| if is_isolated { Start::Isolated } else { start })
        }
        ("env", _) => {
            let command = rest.iter().position(|word| !word.contains('='))?;
            start_of(&rest[command..]).map(indirect)
        }
        (launcher, ["run", rest @ ..]) if LAUNCHERS.contains(&launcher) => {
            // A word after an option may be its value, as in `uv run --with pytest tool`.
            let is_command = |at: usize| {
                let before = at.checked_sub(1).map_or("", |at| rest[at]);
                !rest[at].starts_with('-') && !may_take_value(before)
            };
            start_of(&rest[(0..rest.len()).position(is_command)?..]).map(indirect)
        }
        _ => None,
    }
}

fn may_take_value(word: &str) -> bool {
    let flags =
        "-- -m -q -v --active --dev --exact --frozen --isolated --live-stream --locked --offline";
    let is_switch = ["--no-", "--all-"].iter().any(|it| word.starts_with(it));
    word.starts_with('-')
        && !(word.contains('=') || is_switch || flags.split(' ').any(|it| it == word))
}

/// A program's name without its folder and version.
fn stem(program: &str) -> &str {
    let name = program.rsplit('/').next().unwrap_or(program);
    let name = name.trim_end_matches(|it: char| it.is_ascii_digit() || ".-".contains(it));
    match name.strip_prefix("python3") {
        Some(version) if version.starts_with('.') => "python",
        _ => name,
    }
}

/// Whether Python ignores its variables, and the module that it runs with that one's arguments.
fn python_options<'a>(words: &[&'a str]) -> (bool, Option<impl Iterator<Item = &'a str>>) {
    let (mut words, mut is_isolated) = (words.iter().copied(), false);
    while let Some(letters) = words.next().and_then(|word| word.strip_prefix('-')) {
        let end = letters.find(['m', 'c', 'W', 'X']).unwrap_or(letters.len());
        is_isolated |= letters[..end].contains(['I', 'E']);
        let Some((letter, attached)) = letters[end..].split_at_checked(1) else {
            continue;
        };
        let value = Some(attached)
            .filter(|it| !it.is_empty())
            .or_else(|| words.next());
        match letter {
            "m" => return (is_isolated, Some(value.into_iter().chain(words))),
            "c" => break,
            _ => {}
        }
    }
    (is_isolated, None)
}

fn by_first_line(program: &Path) -> Start {
    let mut start = Vec::new();
    let _ = File::open(locate(program)).and_then(|file| file.take(256).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    let Some(line) = start.strip_prefix("#!").and_then(|it| it.lines().next()) else {
        return Start::Direct;
    };
    let words = Vec::from_iter(line.split_whitespace());
    match words.iter().position(|word| stem(word) == "python") {
        Some(at) if python_options(&words[at + 1..]).0 => Start::Isolated,
        Some(_) => Start::Direct,
        None => Start::Indirect,
    }
}

fn locate(program: &Path) -> PathBuf {
    let path = env::var_os("PATH").filter(|_| program.parent() == Some(Path::new("")));
    let mut candidates = path
        .iter()
        .flat_map(env::split_paths)
        .map(|it| it.join(program));
    candidates.find(|it| it.is_file()).unwrap_or(program.into())
}

#[cfg(test)]
mod tests {
    use super::Start::*;

    #[test]
    fn pytest_is_known_only_where_it_is_the_command() {
        for (line, start) in [
            ("pytest -k python", Some(Direct)),
            (".venv/bin/py.test-3", Some(Direct)),
            ("python3.13t -W error -Xdev -Bm pytest", Some(Direct)),
            ("python -mpytest", Some(Direct)),
            ("python -sI -m pytest", Some(Isolated)),
            ("python -m coverage run --branch -m pytest", Some(Indirect)),
            ("uv run --with pytest --frozen pytest tests", Some(Indirect)),
            ("uv run -m pytest", Some(Indirect)),
            ("conda run -n work python -m pytest", Some(Indirect)),
            ("env A=b pytest", Some(Indirect)),
            ("uv run --with pytest deploy.py", None),
            ("uv run --frozen deploy.py pytest", None),
            ("python deploy.py -m pytest", None),
            ("python -c pass -m pytest", None),
            ("python -m pip install pytest", None),
            ("make pytest", None),
        ] {
            assert_eq!(
                super::start_of(&Vec::from_iter(line.split(' '))),
                start,
                "{line}"
            );
        }
    }
}
