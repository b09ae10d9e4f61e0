//! Cargo's configuration: every place where a value may be written, in order of precedence.
//!
//! Only the few keys that matter here are looked at, so a setting that is new to Cargo is no error.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use toml::{Table, Value};

use super::arguments::Arguments;

/// The first Cargo 1.x that reads `include`. Earlier ones pass over it.
const READS_INCLUDE: u32 = 94;

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// `--config KEY=VALUE`
    Argument,
    /// `--config FILE`
    NamedFile,
    Environment,
    /// `.cargo/config.toml` in this folder or one above it, or in Cargo's home.
    FoundFile,
}

pub struct Layer {
    pub origin: Origin,
    pub is_included: bool,
    table: Table,
    /// Where its relative paths start.
    base: PathBuf,
}

/// The strongest layer comes first.
pub struct Config(pub Vec<Layer>);

impl Config {
    pub fn load(arguments: &Arguments) -> Result<Self> {
        let here = env::current_dir()?;
        let mut config = Self(Vec::new());
        for value in arguments.values(&["--config"]).iter().rev() {
            if !value.is_empty() && here.join(value).exists() {
                config.add_file(&here.join(value), Origin::NamedFile, &[])?;
            } else {
                let table = value.parse();
                let table = table.with_context(|| {
                    format!("--config {value:?} is neither a file nor KEY=VALUE")
                })?;
                config.add(Layer::new(Origin::Argument, table, &here), &here, &[])?;
            }
        }
        config
            .0
            .push(Layer::new(Origin::Environment, Table::new(), &here));

        let mut folders: Vec<_> = here.ancestors().map(|above| above.join(".cargo")).collect();
        let home = (env::var_os("CARGO_HOME").filter(|home| !home.is_empty()))
            .map(|home| here.join(home))
            .or_else(|| Some(env::home_dir()?.join(".cargo")));
        folders.extend(home.filter(|home| !folders.contains(home)));
        for folder in folders {
            let mut files = ["config", "config.toml"]
                .iter()
                .map(|name| folder.join(name));
            if let Some(file) = files.find(|file| file.exists()) {
                config.add_file(&file, Origin::FoundFile, &[])?;
            }
        }
        Ok(config)
    }

    /// `includers` are the files that led to this one.
    fn add_file(&mut self, file: &Path, origin: Origin, includers: &[PathBuf]) -> Result<()> {
        let table = read(file)?;
        let chain = [includers, &[file.canonicalize()?]].concat();
        ensure!(
            !includers.contains(&chain[includers.len()]),
            "{} includes itself",
            file.display()
        );
        let folder = file.parent().unwrap_or(file);
        let layer = Layer::new(origin, table, folder.parent().unwrap_or(folder));
        self.add(layer, folder, &chain)
    }

    fn add(&mut self, mut layer: Layer, folder: &Path, chain: &[PathBuf]) -> Result<()> {
        let (origin, include) = (layer.origin, layer.table.remove("include"));
        self.0.push(layer);
        let Some(Value::Array(entries)) = include.filter(|_| reads_include()) else {
            return Ok(());
        };
        let first = self.0.len();
        for entry in entries.iter().rev() {
            let path = entry.get("path").unwrap_or(entry).as_str();
            let file = folder.join(path.context("an `include` of Cargo's names no file")?);
            if file.exists() || entry.get("optional") != Some(&Value::Boolean(true)) {
                self.add_file(&file, origin, chain)?;
            }
        }
        self.0[first..]
            .iter_mut()
            .for_each(|layer| layer.is_included = true);
        Ok(())
    }

    pub fn get(&self, key: &[&str]) -> Option<Value> {
        self.0.iter().find_map(|layer| layer.get(key))
    }

    pub fn program(&self, key: &[&str]) -> Option<Vec<OsString>> {
        self.0.iter().find_map(|layer| layer.program(key))
    }

    /// A list that all layers add to, the weakest first.
    pub fn list(&self, key: &[&str]) -> Vec<String> {
        let values = self.0.iter().rev().filter_map(|layer| layer.get(key));
        values.flat_map(|value| words(&value)).collect()
    }

    /// The names in the table `key`, each once.
    pub fn names(&self, key: &[&str]) -> Vec<String> {
        let mut names: Vec<_> = self.0.iter().flat_map(|layer| layer.names(key)).collect();
        names.sort();
        names.dedup();
        names
    }
}

impl Layer {
    pub fn new(origin: Origin, table: Table, base: &Path) -> Self {
        Self {
            origin,
            is_included: false,
            table,
            base: base.into(),
        }
    }

    pub fn get(&self, key: &[&str]) -> Option<Value> {
        if self.origin == Origin::Environment {
            return env::var(variable(key)).ok().map(Value::String);
        }
        let top = self.table.get(key[0])?;
        key[1..]
            .iter()
            .try_fold(top, |value, name| value.get(name))
            .cloned()
    }

    pub fn names(&self, key: &[&str]) -> Vec<String> {
        let Some(Value::Table(table)) = self.get(key) else {
            return Vec::new();
        };
        let mut names: Vec<_> = table.into_iter().map(|(name, _)| name).collect();
        names.sort();
        names
    }

    /// A program and its arguments. A path is made absolute, since tests start in another folder.
    pub fn program(&self, key: &[&str]) -> Option<Vec<OsString>> {
        let mut line: Vec<OsString> = words(&self.get(key)?).into_iter().map(Into::into).collect();
        if let Some(program) = line.first_mut() {
            *program = self.locate(program.clone());
        }
        Some(line)
    }

    /// A bare name is left for a search of `PATH`.
    pub fn locate(&self, program: OsString) -> OsString {
        match program.as_encoded_bytes().contains(&b'/') {
            true => self.base.join(program).into(),
            false => program,
        }
    }
}

pub fn read(file: &Path) -> Result<Table> {
    let parse = || anyhow::Ok(fs::read_to_string(file)?.parse()?);
    parse().with_context(|| format!("cannot read {}", file.display()))
}

/// The environment variable that stands for `key`.
pub fn variable(key: &[&str]) -> String {
    format!("CARGO_{}", key.join("_"))
        .replace(['-', '.'], "_")
        .to_uppercase()
}

/// `--config` for one value.
pub fn argument(key: &[&str], value: impl Into<Value>) -> OsString {
    let quoted: Vec<_> = key
        .iter()
        .map(|&name| Value::from(name).to_string())
        .collect();
    format!("--config={}={}", quoted.join("."), value.into()).into()
}

fn words(value: &Value) -> Vec<String> {
    match value {
        Value::Array(list) => list
            .iter()
            .filter_map(Value::as_str)
            .map(Into::into)
            .collect(),
        line => line
            .as_str()
            .unwrap_or_default()
            .split_whitespace()
            .map(Into::into)
            .collect(),
    }
}

fn reads_include() -> bool {
    let minor = || {
        let version = String::from_utf8(super::cargo().arg("-V").output().ok()?.stdout).ok()?;
        version.split('.').nth(1)?.parse::<u32>().ok()
    };
    minor().is_none_or(|minor| minor >= READS_INCLUDE)
}
