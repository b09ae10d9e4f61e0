//! What the user wrote for Cargo or nextest, and for the harness.

use std::ffi::OsString;

use super::Tool;

/// Options that leave no test out.
const NEUTRAL_FLAGS: &str = "-- --all --all-features --frozen --ignore-rust-version \
    --include-ignored --locked --nff --no-capture --no-fail-fast --nocapture --offline --quiet \
    --release --show-output --verbose --workspace -q -r -v";
const NEUTRAL_WITH_VALUE: &str = "--build-jobs --cargo-profile --color --config --config-file \
    --features --jobs --manifest-path --profile --retries --target --target-dir --test-threads \
    --tool-config-file -F -P -j -m";
/// In a word such as `-qpcore`, the rest of the word is the value of one of these.
const SHORT_WITH_VALUE: [char; 8] = ['E', 'F', 'P', 'R', 'Z', 'j', 'm', 'p'];

pub struct Arguments {
    pub for_cargo: Vec<OsString>,
    /// From `--` on.
    pub for_harness: Vec<OsString>,
}

impl Arguments {
    pub fn new(words: &[OsString]) -> Self {
        let dashes = words.iter().position(|word| word == "--");
        let (for_cargo, for_harness) = words.split_at(dashes.unwrap_or(words.len()));
        Self {
            for_cargo: for_cargo.into(),
            for_harness: for_harness.into(),
        }
    }

    pub fn has(&self, option: &str) -> bool {
        spelled_out(&self.for_cargo)
            .iter()
            .any(|word| word == option)
    }

    /// The values of an option that goes by any of `names`, from left to right.
    pub fn values(&self, names: &[&str]) -> Vec<String> {
        let words = spelled_out(&self.for_cargo);
        let pairs = words.windows(2).filter(|pair| names.contains(&&*pair[0]));
        pairs.map(|pair| pair[1].clone()).collect()
    }

    pub fn value(&self, option: &str) -> Option<String> {
        self.values(&[option]).pop()
    }

    /// Takes a long option out, and gives its values.
    pub fn remove(&mut self, option: &str) -> Vec<String> {
        let values = self.values(&[option]);
        let joined = format!("{option}=");
        let mut is_option = false;
        self.for_cargo.retain(|word| {
            let is_value = std::mem::replace(&mut is_option, word == option);
            !(is_option || is_value || word.to_string_lossy().starts_with(&joined))
        });
        values
    }

    /// The Cargo profile that the tests are built with.
    pub fn profile(&self, tool: Tool) -> String {
        let named = self.value(match tool {
            Tool::Test => "--profile",
            Tool::Nextest => "--cargo-profile",
        });
        let is_release = self.has("--release") || self.has("-r");
        named.unwrap_or(if is_release { "release" } else { "test" }.into())
    }

    /// Whether every test of the selected packages is to run.
    pub fn leave_no_test_out(&self) -> bool {
        let mut words =
            (spelled_out(&self.for_cargo).into_iter()).chain(spelled_out(&self.for_harness));
        while let Some(word) = words.next() {
            let is_among = |options: &str| options.split(' ').any(|option| option == word);
            if is_among(NEUTRAL_WITH_VALUE) {
                words.next();
            } else if !is_among(NEUTRAL_FLAGS) {
                return false;
            }
        }
        true
    }
}

/// Each option and each value as a word of its own.
fn spelled_out(words: &[OsString]) -> Vec<String> {
    let mut spelled = Vec::new();
    for word in words.iter().map(|word| word.to_string_lossy()) {
        if word.starts_with("--") {
            spelled.extend(word.splitn(2, '=').map(String::from));
        } else if let Some(letters) = word.strip_prefix('-') {
            let mut letters = letters.chars();
            while let Some(letter) = letters.next() {
                spelled.push(format!("-{letter}"));
                let rest = letters.as_str();
                if SHORT_WITH_VALUE.contains(&letter) && !rest.is_empty() {
                    spelled.push(rest.strip_prefix('=').unwrap_or(rest).into());
                    break;
                }
            }
        } else {
            spelled.push(word.into());
        }
    }
    spelled
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arguments(line: &str) -> Arguments {
        Arguments::new(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn an_option_is_found_however_it_is_spelled() {
        for line in [
            "-m a/b",
            "-ma/b",
            "-m=a/b",
            "-qm a/b",
            "--manifest-path=a/b",
        ] {
            let arguments = arguments(line);
            assert_eq!(
                arguments.values(&["-m", "--manifest-path"]),
                ["a/b"],
                "{line}"
            );
            assert!(arguments.leave_no_test_out(), "{line}");
        }
        for (line, profile) in [
            ("-qr", "release"),
            ("-pcore", "test"),
            ("-- -r", "test"),
            ("--profile=ci", "ci"),
        ] {
            assert_eq!(arguments(line).profile(Tool::Test), profile, "{line}");
        }
        assert_eq!(arguments("--profile ci").profile(Tool::Nextest), "test");
        for line in ["name", "-qpcore", "-j2 name", "-- --skip=slow"] {
            assert!(!arguments(line).leave_no_test_out(), "{line}");
        }
    }
}
