//! GoogleTest's flags as the program will see them: from variables, arguments and flag files.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

const PREFIX: &[u8] = b"--gtest_";

pub struct Flags {
    /// The last of each, without the prefix.
    given: HashMap<String, OsString>,
    pub asks_for_help: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Xml,
    Json,
}

/// The user's result file.
pub struct Output {
    pub format: Format,
    /// Ends in a slash if it is a folder.
    target: PathBuf,
}

impl Flags {
    pub fn parse(arguments: &[OsString]) -> Self {
        let mut flags = Self {
            given: HashMap::new(),
            asks_for_help: arguments.iter().any(|word| word == "--help"),
        };
        for word in arguments {
            flags.take(word.as_bytes());
            if let Some(file) = flags.given.remove("flagfile") {
                let lines = fs::read(file).unwrap_or_default();
                (lines.split(|&byte| byte == b'\n')).for_each(|line| flags.take(line));
            }
        }
        flags
    }

    fn take(&mut self, word: &[u8]) {
        if let Some(flag) = word.strip_prefix(PREFIX) {
            let mut parts = flag.splitn(2, |&byte| byte == b'=');
            let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
            let value = OsStr::from_bytes(parts.next().unwrap_or_default());
            self.given.insert(name.into(), value.into());
        }
    }

    /// Whether an argument sets it, so that a variable would have no effect.
    pub fn is_given(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    fn value(&self, name: &str) -> Option<OsString> {
        let variable = || env::var_os(format!("GTEST_{}", name.to_uppercase()));
        self.given.get(name).cloned().or_else(variable)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(self.value(name)?.to_string_lossy().into())
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        self.text(name)?.trim().parse().ok()
    }

    pub fn switch(&self, name: &str) -> Option<bool> {
        let value = self.text(name)?;
        Some(match self.is_given(name) {
            true => !value.starts_with(['0', 'f', 'F']),
            false => value != "0",
        })
    }

    pub fn filter(&self) -> Option<String> {
        (self.text("filter")).or_else(|| env::var("TESTBRIDGE_TEST_ONLY").ok())
    }

    pub fn fails_fast(&self) -> bool {
        let by_bazel =
            || env::var_os("TESTBRIDGE_TEST_RUNNER_FAIL_FAST").is_some_and(|it| it == "1");
        self.switch("fail_fast").unwrap_or_else(by_bazel)
    }

    /// This shard's index, and how many there are.
    pub fn shard(&self) -> Option<(usize, usize)> {
        let number = |name| usize::try_from(self.number(name)?).ok();
        Some((number("shard_index")?, number("total_shards")?)).filter(|shard| shard.1 > 1)
    }

    pub fn output(&self) -> Option<Output> {
        let by_bazel = || {
            let mut value = OsString::from("xml:");
            value.push(env::var_os("XML_OUTPUT_FILE")?);
            Some(value)
        };
        let value = self.value("output").or_else(by_bazel)?;
        let mut parts = value.as_bytes().splitn(2, |&byte| byte == b':');
        let format = match parts.next()? {
            b"xml" => Format::Xml,
            b"json" => Format::Json,
            _ => return None,
        };
        let target = match parts.next() {
            None => Path::new("test_detail").with_extension(format.extension()),
            Some(b"") => "./".into(),
            Some(path) => OsStr::from_bytes(path).into(),
        };
        Some(Output { format, target })
    }
}

impl Format {
    fn extension(self) -> &'static str {
        match self {
            Self::Xml => "xml",
            Self::Json => "json",
        }
    }
}

impl Output {
    /// The file that `program` would write if it started now. In a folder, it takes a free name.
    pub fn path(&self, program: &Path) -> PathBuf {
        if !self.target.as_os_str().as_bytes().ends_with(b"/") {
            return self.target.clone();
        }
        let numbered = |number| {
            let mut name = program.file_name().unwrap_or_default().to_owned();
            name.extend((number > 0).then(|| OsString::from(format!("_{number}"))));
            name.push(format!(".{}", self.format.extension()));
            self.target.join(name)
        };
        let free = (0_u32..).map(numbered).find(|path| !path.exists());
        free.expect("a folder has fewer files")
    }
}
