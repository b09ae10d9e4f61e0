//! The targets that tests are built for, and the runner that the user gave each.
//!
//! Cargo and nextest read the same configuration by different rules.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use cfg_expr::targets::get_builtin_target_by_triple;
use cfg_expr::{Expression, Predicate};
use toml::Value;

use super::Tool;
use super::arguments::Arguments;
use super::config::{Config, Layer, Origin};

pub struct Target {
    pub triple: String,
    /// What `--target` said, which may be a file. `None` if it is here only as the host.
    named: Option<String>,
    takes_rustflags: bool,
}

impl Target {
    pub fn named(name: &str) -> Self {
        let file = name
            .strip_suffix(".json")
            .and_then(|path| Path::new(path).file_name()?.to_str());
        Self {
            triple: file.unwrap_or(name).into(),
            named: Some(name.into()),
            takes_rustflags: true,
        }
    }

    /// The host is always among them, since procedural macros are tested there.
    pub fn all_of(host: &str, arguments: &Arguments, config: &Config) -> Vec<Self> {
        let mut names = arguments.values(&["--target"]);
        if names.is_empty() {
            names = match config.get(&["build", "target"]) {
                Some(Value::String(name)) => vec![name],
                _ => config.list(&["build", "target"]),
            };
        }
        let mut targets: Vec<_> = (names.iter())
            .map(|name| Self::named(if name == "host-tuple" { host } else { name }))
            .collect();
        if targets.iter().all(|target| target.triple != host) {
            targets.push(Self {
                triple: host.into(),
                named: None,
                takes_rustflags: names.is_empty(),
            });
        }
        targets
    }

    /// Cargo takes a dot in a triple for the start of another table.
    pub fn key<'a>(&'a self, tool: Tool, setting: &'a str) -> Vec<&'a str> {
        let tables = self.triple.split(|c| c == '.' && tool == Tool::Test);
        ["target"]
            .into_iter()
            .chain(tables)
            .chain([setting])
            .collect()
    }

    /// Empty if there is none.
    pub fn users_runner(&self, tool: Tool, config: &Config) -> Result<Vec<OsString>> {
        let runner = match tool {
            Tool::Test => self.runner_by_cargo(config)?,
            Tool::Nextest => self.runner_by_nextest(config),
        };
        ensure!(
            runner.as_ref().is_none_or(|line| !line.is_empty()),
            "the runner that is set for {} is empty",
            self.triple
        );
        Ok(runner.unwrap_or_default())
    }

    /// The triple's own table wins wherever it is. Otherwise, one `cfg()` table may match.
    fn runner_by_cargo(&self, config: &Config) -> Result<Option<Vec<OsString>>> {
        if let Some(runner) = config.program(&self.key(Tool::Test, "runner")) {
            return Ok(Some(runner));
        }
        let mut tables = cfg_tables(config, "runner");
        if !tables.is_empty() {
            let cfgs = self.cfgs(config)?;
            tables.retain(|table| holds(table, &cfgs));
        }
        match &tables[..] {
            [] => Ok(None),
            [table] => Ok(config.program(&["target", table, "runner"])),
            _ => bail!(
                "Cargo allows one runner for {}, but these tables each give one: {}",
                self.triple,
                tables.join(", ")
            ),
        }
    }

    /// The first layer with any match wins. nextest takes `--config` from the left, values before
    /// files, and it reads no `include` and asks no compiler.
    fn runner_by_nextest(&self, config: &Config) -> Option<Vec<OsString>> {
        let layers = |origin| {
            (config.0.iter()).filter(move |layer| layer.origin == origin && !layer.is_included)
        };
        let in_layer = |layer: &Layer| {
            layer
                .program(&self.key(Tool::Nextest, "runner"))
                .or_else(|| {
                    let tables = layer.names(&["target"]).into_iter();
                    (tables.filter(|table| self.is_described_by(table)))
                        .find_map(|table| layer.program(&["target", &table, "runner"]))
                })
        };
        (layers(Origin::Argument).rev())
            .chain(layers(Origin::NamedFile).rev())
            .chain(layers(Origin::Environment))
            .chain(layers(Origin::FoundFile))
            .find_map(in_layer)
    }

    /// Judged from the triple alone, which leaves the processor's features unknown.
    fn is_described_by(&self, table: &str) -> bool {
        let target = get_builtin_target_by_triple(&self.triple);
        let verdict = expression(table).and_then(|expression| {
            expression.eval(|predicate| match predicate {
                Predicate::Target(predicate) => Some(predicate.matches(target?)),
                Predicate::TargetFeature(_) => None,
                _ => Some(false),
            })
        });
        verdict == Some(true)
    }

    /// What rustc sets for this target. Flags in `cfg()` tables may set more, so it is asked twice.
    fn cfgs(&self, config: &Config) -> Result<Vec<Expression>> {
        let ask = |flags: &[String]| {
            let mut rustc = rustc(config);
            rustc.arg("--print=cfg").args(flags);
            rustc.args(self.named.iter().map(|name| format!("--target={name}")));
            let lines = output(&mut rustc)?;
            let cfgs = lines
                .lines()
                .chain(["true"])
                .filter_map(|line| Expression::parse(line).ok());
            anyhow::Ok(cfgs.collect::<Vec<_>>())
        };
        let flags = self.rustflags(config, &[]);
        let cfgs = ask(&flags)?;
        match self.rustflags(config, &cfgs) {
            more if more != flags => ask(&more),
            _ => Ok(cfgs),
        }
    }

    fn rustflags(&self, config: &Config, cfgs: &[Expression]) -> Vec<String> {
        if !self.takes_rustflags {
            return Vec::new();
        }
        if let Ok(flags) = env::var("CARGO_ENCODED_RUSTFLAGS") {
            return flags.split_terminator('\x1f').map(Into::into).collect();
        }
        if let Ok(flags) = env::var("RUSTFLAGS") {
            return flags.split_whitespace().map(Into::into).collect();
        }
        let mut flags = config.list(&self.key(Tool::Test, "rustflags"));
        for table in cfg_tables(config, "rustflags") {
            if !cfgs.is_empty() && holds(&table, cfgs) {
                flags.extend(config.list(&["target", &table, "rustflags"]));
            }
        }
        match flags.is_empty() {
            true => config.list(&["build", "rustflags"]),
            false => flags,
        }
    }
}

pub fn host(config: &Config) -> Result<String> {
    let version = output(rustc(config).arg("-vV"))?;
    let host = version.lines().find_map(|line| line.strip_prefix("host: "));
    Ok(host.context("`rustc -vV` names no host")?.into())
}

/// The `cfg()` tables that have `setting`.
fn cfg_tables(config: &Config, setting: &str) -> Vec<String> {
    let mut tables = config.names(&["target"]);
    tables.retain(|table| {
        table.starts_with("cfg(") && config.get(&["target", table, setting]).is_some()
    });
    tables
}

fn expression(table: &str) -> Option<Expression> {
    table
        .starts_with("cfg(")
        .then(|| Expression::parse(table).ok())?
}

fn holds(table: &str, cfgs: &[Expression]) -> bool {
    let is_set = |wanted: &Predicate<'_>| {
        cfgs.iter()
            .flat_map(Expression::predicates)
            .any(|set| set == *wanted)
    };
    expression(table).is_some_and(|expression| expression.eval(is_set))
}

fn rustc(config: &Config) -> Command {
    let configured = || {
        (config.0.iter())
            .find_map(|layer| Some(layer.locate(layer.get(&["build", "rustc"])?.as_str()?.into())))
    };
    Command::new(
        env::var_os("RUSTC")
            .or_else(configured)
            .unwrap_or("rustc".into()),
    )
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output();
    let output = output.with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
