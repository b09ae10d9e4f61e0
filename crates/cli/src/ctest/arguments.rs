//! The few of ctest's options that matter to the runner. All others are passed on unread.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::process::Command;

const NO_TESTS: [&str; 11] = [
    "-N",
    "--show-only",
    "--list-presets",
    "--print-labels",
    "-h",
    "-H",
    "-help",
    "--help",
    "-usage",
    "-version",
    "--version",
];
/// These configure, build or submit, in the folder that ctest takes for the build's.
const MORE_THAN_TESTS: [&str; 8] = [
    "-S",
    "-SP",
    "--script",
    "--script-new-process",
    "--dashboard",
    "--build-and-test",
    "--launch",
    "--source-dir",
];

#[derive(Default)]
pub struct Arguments {
    /// Each with whether it is a path, and where ctest takes that from if it is relative.
    words: Vec<(OsString, Option<Base>)>,
    /// From `--` on, which go to the tests.
    forwarded: Vec<OsString>,
    pub folder: Option<PathBuf>,
    pub has_preset: bool,
    pub runs_no_test: bool,
    /// The option with which ctest does more than run the tests.
    pub does_more: Option<String>,
}

#[derive(Clone, Copy)]
enum Base {
    Here,
    Build,
}

impl Arguments {
    pub fn parse(line: &[OsString]) -> Self {
        let (mut parsed, mut line) = (Self::default(), line.iter().cloned());
        while let Some(word) = line.next() {
            let text = word.to_string_lossy().into_owned();
            let (option, attached) = match text.split_once('=') {
                Some((option, value)) if option.starts_with("--") => (option, Some(value.into())),
                _ => (&*text, None),
            };
            let base = match option {
                "--" => {
                    parsed.forwarded = [word].into_iter().chain(line).collect();
                    break;
                }
                "--test-dir" | "--build-dir" => {
                    parsed.folder = attached.or_else(|| line.next()).map(Into::into);
                    parsed.runs_no_test |= parsed.folder.is_none();
                    continue;
                }
                "-O" | "--output-log" => Some(Base::Here),
                "--output-junit"
                | "--resource-spec-file"
                | "--tests-from-file"
                | "--exclude-from-file" => Some(Base::Build),
                "-T" | "--test-action" | "-D" | "-R" | "-E" | "-L" | "-LE" => None,
                _ => {
                    parsed.has_preset |= option == "--preset";
                    parsed.runs_no_test |=
                        NO_TESTS.contains(&option) || option.starts_with("--help-");
                    if MORE_THAN_TESTS.contains(&option) {
                        parsed.does_more = Some(option.into());
                    }
                    parsed.words.push((word, None));
                    continue;
                }
            };
            let value: Option<OsString> = attached.or_else(|| line.next());
            let action = value.as_deref().unwrap_or_default().to_string_lossy();
            let does_more = match option {
                "-T" | "--test-action" => !action.eq_ignore_ascii_case("test"),
                "-D" => !action.ends_with("Test") && !action.contains('='),
                _ => false,
            };
            if does_more {
                parsed.does_more = Some(format!("{option} {action}"));
            }
            parsed.words.push((option.into(), None));
            parsed.words.extend(value.map(|value| (value, base)));
        }
        parsed
    }

    /// Has ctest take `shadow` for its build folder.
    pub fn pass(&self, command: &mut Command, build: &Path, shadow: &Path) {
        command.args(self.words.iter().map(|(word, base)| match base {
            Some(Base::Here) => path::absolute(word).map_or(word.clone(), Into::into),
            Some(Base::Build) => build.join(word).into(),
            None => word.clone(),
        }));
        if self.has_preset {
            // Presets are read from the working folder, and set the build folder by this name.
            let mut setting = OsString::from("BuildDirectory=");
            setting.push(shadow);
            command
                .arg("--test-dir")
                .arg(shadow)
                .arg("--overwrite")
                .arg(setting);
        } else if self.folder.is_some() {
            command.arg("--test-dir").arg(shadow);
        } else {
            // ctest has had that option only since 3.20.
            command.current_dir(shadow);
        }
        command.args(&self.forwarded);
    }
}
