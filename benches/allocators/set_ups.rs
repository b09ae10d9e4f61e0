//! The allocator as users run it: in a libtest binary, with a limit, a threshold or a fill.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use SetUp::*;

#[derive(Clone, Copy, PartialEq, Eq)]
enum SetUp {
    System,
    Plain,
    Limit,
    ZeroThreshold,
    Fill,
}

struct Work {
    title: &'static str,
    name: &'static str,
    operations: usize,
}

const fn work(title: &'static str, name: &'static str, operations: usize) -> Work {
    Work {
        title,
        name,
        operations,
    }
}

const PAIR: Work = work("A pair", "pairs", 5_000_000);
const TWO_THREADS: Work = work("A pair on 2 threads", "two-threads", 5_000_000);
const MAP: Work = work("A map of 250,000 strings", "map", 500_000);
const MEDIUM: Work = work("A pair of 1 to 64 KiB", "medium", 2_000_000);
const LARGE: Work = work("A checked pair of 4 MiB", "large", 2_000_000);
const STRING: Work = work("Growing a String to 256 B", "string", 1_000_000);

/// The work, what is measured against what, and the target.
const ROWS: [(Work, SetUp, SetUp, Option<f64>); 10] = [
    (PAIR, Plain, System, None),
    (PAIR, Limit, Plain, Some(1.15)),
    (PAIR, ZeroThreshold, Plain, Some(1.15)),
    (PAIR, Fill, Plain, Some(1.6)),
    (TWO_THREADS, Limit, Plain, Some(1.25)),
    (TWO_THREADS, ZeroThreshold, Plain, Some(1.15)),
    (MAP, Limit, Plain, Some(1.15)),
    (MEDIUM, Plain, System, Some(1.4)),
    (LARGE, Plain, System, Some(2.2)),
    (STRING, Plain, System, Some(1.4)),
];

const MOST_ADDED_INSTRUCTIONS: f64 = 75.0;

impl SetUp {
    fn name(self) -> &'static str {
        match self {
            System => "System",
            Plain => "a plain test",
            Limit => "a test's limit",
            ZeroThreshold => "HOSTALLOC_THRESHOLD=0",
            Fill => "HOSTALLOC_FILL=a5",
        }
    }
}

pub struct Binaries {
    system: PathBuf,
    ours: PathBuf,
}

impl Binaries {
    /// Builds them as a user would: in a package of their own, with `cargo test --release`. In the
    /// workspace, other packages' features and its profiles would change the code.
    pub fn build() -> Self {
        let project = Path::new(env!("CARGO_MANIFEST_DIR"));
        let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let package = scratch.join("in-tests");
        let source = |name| project.join("benches/in_tests").join(name);
        let manifest = format!(
            "package = {{ name = 'in-tests', edition = '2024' }}
            workspace = {{}}
            dev-dependencies = {{ hostalloc.path = {}, fastrand = '2' }}
            test = [{{ name = 'system', path = {} }}, {{ name = 'ours', path = {} }}]",
            // A JSON string is a TOML string too.
            json!(project),
            json!(source("system.rs")),
            json!(source("ours.rs")),
        );
        fs::create_dir_all(&package).unwrap();
        fs::write(package.join("Cargo.toml"), manifest).unwrap();
        fs::copy(project.join("Cargo.lock"), package.join("Cargo.lock")).unwrap();

        let built = Command::new(env!("CARGO"))
            .args([
                "test",
                "--release",
                "--no-run",
                "--message-format=json-render-diagnostics",
            ])
            // The dependencies that come out the same are not built again.
            .arg("--target-dir")
            .arg(scratch.parent().unwrap())
            .current_dir(package)
            .output()
            .unwrap();
        assert!(
            built.status.success(),
            "{}",
            String::from_utf8_lossy(&built.stderr)
        );
        let executable = |name: &str| {
            let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>();
            let artifact = messages
                .flatten()
                .find(|message| message["target"]["name"] == name);
            PathBuf::from(artifact.unwrap()["executable"].as_str().unwrap())
        };
        Self {
            system: executable("system"),
            ours: executable("ours"),
        }
    }

    /// Runs one test, under `tool` if that is not empty, and gives all that was printed.
    fn run(&self, tool: &[&str], set_up: SetUp, work: &str, operations: usize) -> String {
        let mut command = Command::new("env");
        command
            .args(tool)
            .arg(if set_up == System {
                &self.system
            } else {
                &self.ours
            })
            .args(["--nocapture", "--exact"])
            .arg(if set_up == Limit { "limited" } else { "plain" })
            .envs([("HOSTALLOC_LIMIT", "8G"), ("WORK", work)])
            .env("OPERATIONS", operations.to_string())
            .envs(set_up.name().split_once('='));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()
    }

    pub fn print_times(&self, rounds: usize) {
        println!("In a test binary");
        for (work, set_up, base, target) in ROWS {
            let Work {
                title,
                name,
                operations,
            } = work;
            let nanos = |set_up| figures(&self.run(&[], set_up, name, operations), "FIGURE ")[0];
            let samples = Vec::from_iter((0..rounds).map(|round| match round % 2 {
                0 => (nanos(set_up), nanos(base)),
                _ => {
                    let theirs = nanos(base);
                    (nanos(set_up), theirs)
                }
            }));
            println!(
                "  {title:<27}{:<23}{:>7.1} ns  {:.2} x {}{}",
                set_up.name(),
                crate::median(samples.iter().map(|(ours, _)| *ours)),
                crate::median(samples.iter().map(|(ours, theirs)| ours / theirs)),
                base.name(),
                target.map_or(String::new(), |most| format!(" (target {most})")),
            );
        }
    }

    /// Prints what Callgrind counts for a pair, and says whether that is within the target.
    pub fn check_instructions(&self) -> bool {
        const PAIRS: usize = 1_000_000;
        const CALLGRIND: [&str; 4] = [
            "valgrind",
            "--tool=callgrind",
            "--callgrind-out-file=/dev/null",
            "--trace-children=yes",
        ];
        if Command::new("valgrind").arg("--version").output().is_err() {
            println!("Instructions a pair: SKIPPED, valgrind is not installed");
            return true;
        }
        let total = |set_up, pairs| -> f64 {
            let counts = figures(
                &self.run(&CALLGRIND, set_up, "pairs", pairs),
                "Collected : ",
            );
            // A limit runs the test in a child, which must be counted too.
            assert_eq!(counts.len(), 1 + usize::from(set_up == Limit));
            counts.iter().sum()
        };
        // The difference between two lengths leaves out start-up and the sampler's first stacks.
        let after =
            |pairs, set_up| (total(set_up, 2 * pairs) - total(set_up, pairs)) / pairs as f64;
        let per_pair = |set_up| after(PAIRS, set_up);

        let system = per_pair(System);
        println!("Instructions added to a pair, where System takes {system:.0}");
        let are_within = [Plain, Limit, ZeroThreshold].map(|set_up| {
            let added = per_pair(set_up) - system;
            println!(
                "  {:<23}{added:>5.0} (at most {MOST_ADDED_INSTRUCTIONS})",
                set_up.name()
            );
            added <= MOST_ADDED_INSTRUCTIONS
        });
        let early = after(PAIRS / 10, Limit) - system;
        println!("  {early:.0} under a limit early in a test, while samples are still frequent");
        !are_within.contains(&false)
    }
}

/// The numbers that follow `label`.
fn figures(log: &str, label: &str) -> Vec<f64> {
    let numbers = log
        .lines()
        .filter_map(|line| line.split_once(label)?.1.trim().parse().ok());
    numbers.collect()
}
