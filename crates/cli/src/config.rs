//! `.config/hostalloc.toml`: limits, needs and tolerances for single tests.

use std::env;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytes;
use glob::Pattern;
use hostalloc_protocol::TestId;
use serde::{Deserialize, Serialize};
use toml::de::{DeTable, DeValue};

use crate::cargo::Workspace;
use crate::options;
use crate::report::{Tolerance, Tolerances};

const FILE: &str = ".config/hostalloc.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;
const TOP_KEYS: &str = "limit, budget, baseline, tolerance, isolate, per-binary and [[tests]]";
const EXCLUSIVE: &str = "`isolate` and `per-binary` cannot both be true";
const ENTRY_KEYS: &str = "match, binary, limit, needs, tolerance, isolate and per-binary";

#[derive(Default, Serialize, Deserialize)]
pub struct Config {
    pub path: PathBuf,
    pub limit: Option<usize>,
    pub budget: Option<usize>,
    #[serde(skip)]
    pub tolerance: Option<Tolerance>,
    pub baseline: Option<PathBuf>,
    pub isolate: bool,
    pub per_binary: bool,
    pub entries: Vec<Entry>,
}

/// One `[[tests]]`.
#[derive(Default, Serialize, Deserialize)]
pub struct Entry {
    pub line: usize,
    pub test: Option<Glob>,
    pub binary: Option<Glob>,
    pub limit: Option<usize>,
    pub needs: Option<usize>,
    #[serde(skip)]
    tolerance: Option<Tolerance>,
    pub isolate: Option<bool>,
    pub per_binary: Option<bool>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Glob(Pattern);

impl TryFrom<String> for Glob {
    type Error = String;

    fn try_from(mut text: String) -> Result<Self, String> {
        // Names are not paths, so two stars mean no more than one.
        while text.contains("**") {
            text = text.replace("**", "*");
        }
        let pattern = Pattern::new(text.trim());
        pattern
            .map(Self)
            .map_err(|error| format!("{text:?} is not a pattern: {}", error.msg))
    }
}

impl From<Glob> for String {
    fn from(glob: Glob) -> Self {
        glob.0.to_string()
    }
}

impl Glob {
    /// A name with brackets in it, such as `solve[large]`, matches itself too.
    fn matches(&self, name: &str) -> bool {
        self.0.as_str() == name || self.0.matches(name)
    }
}

impl Entry {
    /// An empty `test` stands for a binary that is watched whole.
    pub fn matches(&self, id: &TestId) -> bool {
        self.matches_binary(id) && self.test.as_ref().is_none_or(|glob| glob.matches(&id.test))
    }

    pub fn matches_binary(&self, id: &TestId) -> bool {
        // Cargo spells a target's dashes as underscores, and reports put the package first.
        self.binary.as_ref().is_none_or(|glob| {
            let name = match glob.0.as_str().contains("::") {
                true => &format!("{}::{}", id.package, id.binary),
                false => &id.binary,
            };
            glob.matches(name) || glob.matches(&name.replace('_', "-"))
        })
    }

    fn set(&mut self, key: &str, value: &DeValue<'_>) -> Result<(), String> {
        match key {
            "match" => self.test = Some(text(value)?.try_into()?),
            "binary" => self.binary = Some(text(value)?.try_into()?),
            "limit" => self.limit = Some(options::bound(&text(value)?)?),
            "needs" => self.needs = Some(options::needs(&text(value)?)?),
            "tolerance" => self.tolerance = Some(text(value)?.parse()?),
            "isolate" => self.isolate = Some(flag(value)?),
            "per-binary" => self.per_binary = Some(flag(value)?),
            _ => return Err(format!("unknown key; [[tests]] takes {ENTRY_KEYS}")),
        }
        Ok(())
    }

    fn contradiction(&self) -> Option<&'static str> {
        if self.test.is_none() && self.binary.is_none() {
            Some("it needs `match` or `binary`")
        } else if self.per_binary == Some(true) && self.test.is_some() {
            Some("`per-binary` applies to a whole binary, so it cannot go with `match`")
        } else if self.per_binary == Some(true) && self.isolate == Some(true) {
            Some(EXCLUSIVE)
        } else {
            None
        }
    }
}

impl Config {
    /// The workspace's file or, with no workspace, the nearest at or above the working folder.
    pub fn load(workspace: Option<&Workspace>) -> Result<Self> {
        let here = env::current_dir().unwrap_or_default();
        let roots: Vec<&Path> = match workspace {
            Some(workspace) => vec![&workspace.workspace_root],
            None => here.ancestors().collect(),
        };
        let mut paths = roots.iter().map(|root| root.join(FILE));
        let Some(path) = paths.find(|path| path.symlink_metadata().is_ok()) else {
            return Ok(Self::default());
        };
        let text = read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(path, &text)
    }

    pub fn entry(&self, id: &TestId) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.matches(id))
    }

    pub fn into_tolerances(self) -> Tolerances {
        Tolerances {
            default: self.tolerance,
            of_test: Box::new(move |id| self.entry(id)?.tolerance),
        }
    }

    fn parse(path: PathBuf, source: &str) -> Result<Self> {
        let breaks: Vec<usize> = source.match_indices('\n').map(|(at, _)| at).collect();
        let line = |offset: usize| breaks.partition_point(|&at| at < offset) + 1;
        let bad = |offset: usize, key: &str, problem: &str| {
            anyhow!("{}:{}: `{key}`: {problem}", path.display(), line(offset))
        };
        let table = DeTable::parse(source).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let written = source.lines().nth(line(offset) - 1).unwrap_or_default();
            let key = written.split('=').next().unwrap_or_default();
            bad(offset, key.trim(), error.message())
        })?;

        let mut config = Self::default();
        for (key, value) in table.get_ref() {
            let at_key = |problem: &str| bad(key.span().start, key.get_ref(), problem);
            let name = plain(key.get_ref());
            if name != "tests" {
                (config.set(&name, value.get_ref())).map_err(|problem| at_key(&problem))?;
                continue;
            }
            let not_tables = || at_key("start each entry with [[tests]]");
            for table in value.get_ref().as_array().ok_or_else(not_tables)?.iter() {
                let mut entry = Entry {
                    line: line(table.span().start),
                    ..Entry::default()
                };
                for (key, value) in table.get_ref().as_table().ok_or_else(not_tables)? {
                    (entry.set(&plain(key.get_ref()), value.get_ref()))
                        .map_err(|problem| bad(key.span().start, key.get_ref(), &problem))?;
                }
                if let Some(problem) = entry.contradiction() {
                    return Err(bad(table.span().start, "[[tests]]", problem));
                }
                config.entries.push(entry);
            }
        }
        config.entries.sort_by_key(|entry| entry.line);
        // The folder that has `.config`.
        let root = path.ancestors().nth(2).unwrap_or(Path::new(""));
        config.baseline = config.baseline.map(|baseline| root.join(baseline));
        Ok(Self { path, ..config })
    }

    fn set(&mut self, key: &str, value: &DeValue<'_>) -> Result<(), String> {
        match key {
            "limit" => self.limit = Some(options::bound(&text(value)?)?),
            "budget" => self.budget = Some(options::bound(&text(value)?)?),
            "tolerance" => self.tolerance = Some(text(value)?.parse()?),
            "baseline" => self.baseline = Some(text(value)?.into()),
            "isolate" => self.isolate = flag(value)?,
            "per-binary" => self.per_binary = flag(value)?,
            _ => return Err(format!("unknown key; the file takes {TOP_KEYS}")),
        }
        if self.isolate && self.per_binary {
            return Err(EXCLUSIVE.into());
        }
        Ok(())
    }
}

fn plain(key: &str) -> String {
    key.to_lowercase().replace('_', "-")
}

fn flag(value: &DeValue<'_>) -> Result<bool, &'static str> {
    value.as_bool().ok_or("write true or false")
}

fn text(value: &DeValue<'_>) -> Result<String, String> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => Ok(number.to_string()),
        other => Err(format!(
            "write text in quotes; this has the type {}",
            other.type_str()
        )),
    }
}

fn read(path: &Path) -> Result<String> {
    let facts = path.metadata()?;
    if !facts.is_file() || facts.len() > MAX_FILE_BYTES {
        bail!("it is not a plain file of at most 1 MiB");
    }
    let mut bytes = Vec::new();
    DecodeReaderBytes::new(File::open(path)?).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config> {
        Config::parse("file".into(), text)
    }

    #[test]
    fn the_first_match_wins() {
        let config = parse(
            "[[tests]]\nmatch='a::*'\nbinary='my-db'\nlimit='1MiB'\n\
             [[tests]]\nMatch=' a::** '\nlimit=' 2 mib'\n\
             [[tests]]\nmatch='p[x]'\nlimit=3_145_728\n\
             [[tests]]\nbinary='shop::it'\nlimit='4MiB'",
        )
        .unwrap();
        let mib = |binary, test| {
            let [package, binary, test] = ["shop", binary, test].map(String::from);
            Some(
                config
                    .entry(&TestId {
                        package,
                        binary,
                        test,
                    })?
                    .limit?
                    >> 20,
            )
        };
        assert_eq!(mib("my_db", "a::b::c"), Some(1));
        assert_eq!(mib("other", "a::b"), Some(2));
        assert_eq!(mib("other", "p[x]"), Some(3));
        assert_eq!(mib("it", "b"), Some(4));
        assert_eq!(mib("my_db", "b"), None);
    }

    #[test]
    fn errors_name_the_file_the_line_and_the_key() {
        for (text, start) in [
            ("\nlimt = '1G'", "file:2: `limt`: unknown key"),
            (
                "isolate = true\nper-binary = true",
                "file:2: `per-binary`: `isolate` and",
            ),
            ("limit = 2G", "file:1: `limit`:"),
            ("limit = 32", "file:1: `limit`: \"32\" is ambiguous"),
            ("[tests]\nmatch = 'a'", "file:1: `tests`: start each"),
            ("[[tests]]\nmatch = 'a'\nneeds = 'lots'", "file:3: `needs`:"),
            ("[[tests]]\nmatch = '[a'", "file:2: `match`:"),
            (
                "[[tests]]\nmatch = 'a'\ntolerance = 'x'",
                "file:3: `tolerance`:",
            ),
            ("\n[[tests]]\nlimit = '1G'", "file:2: `[[tests]]`: it needs"),
        ] {
            let error = parse(text).err().unwrap().to_string();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
