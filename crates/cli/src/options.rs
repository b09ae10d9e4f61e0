//! The runner's options, and how they are told from Cargo's.

use std::ffi::{OsStr, OsString};

use clap::{Args, Command};
use hostalloc::__private::settings::Amount;
use hostalloc::__private::{memory, resolve};

use crate::report::GateArgs;

/// A limit or budget of `none`.
pub const UNLIMITED: usize = usize::MAX;

#[derive(Args)]
pub struct Options {
    /// The most that one test may hold, such as 2GiB [env: HOSTALLOC_TEST_LIMIT]
    #[arg(long, value_name = "SIZE", value_parser = bound, overrides_with = "limit")]
    pub limit: Option<usize>,

    /// The most that all tests may hold together [env: HOSTALLOC_SHARED_LIMIT]
    #[arg(long, value_name = "SIZE", value_parser = bound, overrides_with = "budget")]
    pub budget: Option<usize>,

    /// Give each test a process of its own
    #[arg(long, conflicts_with = "per_binary")]
    pub isolate: bool,

    /// Take each binary or command for one test, and never split it
    #[arg(long)]
    pub per_binary: bool,

    /// Fail a test that is stopped for a collision, and do not run it again
    #[arg(long)]
    pub no_rerun: bool,

    #[command(flatten)]
    pub gate: GateArgs,
}

#[derive(Args)]
pub struct CargoArgs {
    #[command(flatten)]
    pub options: Options,

    /// Everything else goes to Cargo and the harness unchanged
    #[arg(allow_hyphen_values = true, value_name = "ARGS")]
    pub arguments: Vec<OsString>,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub options: Options,

    /// Wait until this much is free, and exit with 77 if it never can be
    #[arg(long, value_name = "SIZE", value_parser = needs)]
    pub needs: Option<usize>,

    /// The test's name in messages and records [default: the command]. It then runs again after a collision
    #[arg(long)]
    pub name: Option<String>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

impl RunArgs {
    /// One of our bounds among the command's arguments, where no `--` says that it is meant for that.
    pub fn misplaced_option(&self) -> Option<String> {
        let has_dashes = std::env::args_os().any(|word| word == "--");
        let mut names = self.command.iter().filter_map(|word| long_name(word));
        let name =
            names.find(|name| ["limit", "budget", "baseline", "save-baseline"].contains(name));
        name.filter(|_| !has_dashes).map(|name| format!("--{name}"))
    }
}

/// A size, a percentage of the machine, or `none`.
pub fn bound(text: &str) -> Result<usize, String> {
    Ok(resolve(amount(text)?).unwrap_or(UNLIMITED))
}

/// A size or a percentage of the machine.
pub fn needs(text: &str) -> Result<usize, String> {
    let total = memory::total().unwrap_or_default();
    Ok(amount(text)?.resolve(total).unwrap_or(0))
}

fn amount(text: &str) -> Result<Amount, String> {
    Amount::parse(text.trim().as_bytes())
        .map_err(|problem| format!("{text:?} {problem}; for example, 2GiB"))
}

/// Rewrites `hostalloc test A --limit 2G B` as `hostalloc test --limit 2G -- A B`.
pub fn ours_first(line: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut theirs = line;
    let mut ours: Vec<_> = theirs.by_ref().take(2).collect();
    if !(ours.get(1)).is_some_and(|word| word == "test" || word == "t" || word == "nextest") {
        return ours.into_iter().chain(theirs).collect();
    }
    let options = Options::augment_args(Command::new(""));
    let mut passed = vec![OsString::from("--")];
    while let Some(word) = theirs.next() {
        let option = options
            .get_arguments()
            .find(|option| long_name(&word).is_some_and(|name| option.get_long() == Some(name)));
        if let Some(option) = option {
            let has_value = word.as_encoded_bytes().contains(&b'=');
            ours.push(word);
            if option.get_action().takes_values() && !has_value {
                ours.extend(theirs.next());
            }
        } else if word == "--help" || word == "-h" {
            ours.push(word);
        } else if word == "--" {
            passed.push(word);
            break;
        } else {
            passed.push(word);
        }
    }
    ours.into_iter().chain(passed).chain(theirs).collect()
}

fn long_name(word: &OsStr) -> Option<&str> {
    word.to_str()?.strip_prefix("--")?.split('=').next()
}

#[cfg(test)]
mod tests {
    fn rewritten(line: &str) -> String {
        let words = super::ours_first(line.split(' ').map(Into::into));
        words.join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn ours_may_stand_anywhere_before_the_dashes() {
        assert_eq!(
            rewritten("h test -p a --limit 2G big --no-rerun --budget=3G -- --limit 1"),
            "h test --limit 2G --no-rerun --budget=3G -- -p a big -- --limit 1"
        );
        assert_eq!(rewritten("h run x --limit 2G"), "h run x --limit 2G");
    }
}
