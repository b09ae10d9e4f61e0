//! `.config/hostalloc.toml`: limits, needs and tolerances for single tests.

use std::env;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytes;
use glob::Pattern;
use serde::{Deserialize, Serialize};
use toml::de::{DeTable, DeValue};

use crate::cargo::Workspace;
use crate::report::{Tolerance, Tolerances};
use crate::runner::options;

const FILE: &str = ".config/hostalloc.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;
const TOP_KEYS: &str = "limit, budget, tolerance and [[tests]]";
const ENTRY_KEYS: &str = "match, binary, limit, needs, tolerance and per-binary";

#[derive(Default, Serialize, Deserialize)]
pub struct Config {
    pub path: PathBuf,
    pub limit: Option<usize>,
    pub budget: Option<usize>,
    #[serde(skip)]
    pub tolerance: Option<Tolerance>,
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
    pub per_binary: bool,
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
    pub fn matches(&self, [package, binary, test]: [&str; 3]) -> bool {
        // Cargo spells a target's dashes as underscores, and reports put the package first.
        let is_binary = |glob: &Glob| {
            let name = match glob.0.as_str().contains("::") {
                true => &format!("{package}::{binary}"),
                false => binary,
            };
            glob.matches(name) || glob.matches(&name.replace('_', "-"))
        };
        self.binary.as_ref().is_none_or(is_binary)
            && self.test.as_ref().is_none_or(|glob| glob.matches(test))
    }

    fn set(&mut self, key: &str, value: &DeValue<'_>) -> Result<(), String> {
        match key {
            "match" => self.test = Some(text(value)?.try_into()?),
            "binary" => self.binary = Some(text(value)?.try_into()?),
            "limit" => self.limit = Some(options::bound(&text(value)?)?),
            "needs" => self.needs = Some(options::needs(&text(value)?)?),
            "tolerance" => self.tolerance = Some(text(value)?.parse()?),
            "per-binary" => self.per_binary = value.as_bool().ok_or("write true or false")?,
            _ => return Err(format!("unknown key; [[tests]] takes {ENTRY_KEYS}")),
        }
        Ok(())
    }

    fn contradiction(&self) -> Option<&'static str> {
        if self.test.is_none() && self.binary.is_none() {
            Some("it needs `match` or `binary`")
        } else if self.per_binary && self.test.is_some() {
            Some("`per-binary` applies to a whole binary, so it cannot go with `match`")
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

    pub fn entry(&self, names: [&str; 3]) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.matches(names))
    }

    pub fn into_tolerances(self) -> Tolerances {
        Tolerances {
            default: self.tolerance,
            of_test: Box::new(move |id| self.entry([&id.package, &id.binary, &id.test])?.tolerance),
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
        Ok(Self { path, ..config })
    }

    fn set(&mut self, key: &str, value: &DeValue<'_>) -> Result<(), String> {
        match key {
            "limit" => self.limit = Some(options::bound(&text(value)?)?),
            "budget" => self.budget = Some(options::bound(&text(value)?)?),
            "tolerance" => self.tolerance = Some(text(value)?.parse()?),
            _ => return Err(format!("unknown key; the file takes {TOP_KEYS}")),
        }
        Ok(())
    }
}

fn plain(key: &str) -> String {
    key.to_lowercase().replace('_', "-")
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
        let mib = |binary, test| Some(config.entry(["shop", binary, test])?.limit? >> 20);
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
