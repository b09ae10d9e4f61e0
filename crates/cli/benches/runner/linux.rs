use std::fmt::Write;
use std::hint::black_box;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tempfile::TempDir;

include!("greedy.rs");
include!("watcher.rs");

pub const HOSTALLOC: &str = env!("CARGO_BIN_EXE_hostalloc");
const ROUNDS: usize = 5;
const MIB: usize = 1 << 20;
const LIMIT_MIB: usize = 512;
const WATCHED_FOR: Duration = Duration::from_secs(5);

/// Runs last, and prints the watcher's time and peak.
const PROBE: &str = r#"
#[test]
fn zz_probe() {
    let status = std::fs::read_to_string(format!("/proc/{}/status", std::os::unix::process::parent_id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    std::fs::write("probe", format!("{} {}", watchers_seconds(), peak.trim())).unwrap();
}
"#;

pub fn main() {
    let words: Vec<String> = env::args()
        .skip(1)
        .filter(|word| word != "--bench")
        .collect();
    let number = |word: &str| word.parse().unwrap();
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["as-greedy", threads, pages] => be_greedy(number(threads), *pages == "huge"),
        ["as-idle", threads, forks] => be_idle(number(threads), number(forks)),
        chosen => {
            let parts: [(&str, fn()); 5] = [
                ("cases", crate::cases::cases),
                ("trivial", trivial_tests),
                ("overshoot", overshoot),
                ("watching", watching),
                ("scaling", scaling),
            ];
            for (name, part) in parts {
                if chosen.is_empty() || chosen.contains(&name) {
                    part();
                }
            }
        }
    }
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn seconds(folder: &Path, program: &str, words: &str) -> f64 {
    let (mut command, path) = (Command::new(program), env::var_os("PATH").unwrap());
    let folders = [Path::new(HOSTALLOC).with_file_name("")].into_iter();
    let path = env::join_paths(folders.chain(env::split_paths(&path))).unwrap();
    command
        .args(words.split(' '))
        .env("PATH", path)
        .current_dir(folder)
        .env_remove("CARGO_TARGET_DIR");
    let since = Instant::now();
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    since.elapsed().as_secs_f64()
}

fn trivial_suite(tests: usize) -> TempDir {
    let mut source = format!("{}{PROBE}", include_str!("watcher.rs"));
    for number in 1..tests {
        writeln!(source, "#[test] fn trivial_{number}() {{}}").unwrap();
    }
    built_suite(&source)
}

fn built_suite(source: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let manifest =
        "[package]\nname = 'suite'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]";
    fs::write(folder.path().join("lib.rs"), source).unwrap();
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    seconds(folder.path(), env!("CARGO"), "test --lib --no-run");
    folder
}

fn trivial_tests() {
    const ROUNDS: usize = 15;
    let suite = trivial_suite(2000);
    let race = |rounds: usize, contenders: &[(&str, &str, &str)]| {
        let time = |&(_, program, words): &(_, _, _)| seconds(suite.path(), program, words);
        let rounds: Vec<Vec<_>> = (0..rounds)
            .map(|_| contenders.iter().map(time).collect())
            .collect();
        for (index, (name, ..)) in contenders.iter().enumerate() {
            let time = median(rounds.iter().map(|round| round[index]).collect());
            let ratio = median(rounds.iter().map(|round| round[index] / round[0]).collect());
            println!(
                "  {name:32} {time:6.2} s  {ratio:.2} times {}",
                contenders[0].0
            );
        }
    };
    println!("2,000 trivial tests, the median of interleaved rounds");
    race(
        ROUNDS,
        &[
            ("cargo test", env!("CARGO"), "test --lib"),
            (
                "cargo hostalloc test",
                env!("CARGO"),
                "hostalloc test --lib --limit 2G",
            ),
        ],
    );
    if Command::new("cargo-nextest")
        .arg("--version")
        .output()
        .is_err()
    {
        return println!("SKIPPED: cargo-nextest is not installed");
    }
    race(
        3,
        &[
            ("cargo nextest run", env!("CARGO"), "nextest run --lib"),
            (
                "cargo hostalloc test --isolate",
                env!("CARGO"),
                "hostalloc test --lib --isolate --limit 2G",
            ),
            (
                "cargo hostalloc nextest run",
                env!("CARGO"),
                "hostalloc nextest run --lib --limit 2G",
            ),
        ],
    );
}

fn scaling() {
    println!("The watcher's own cost");
    for tests in [1000, 10_000] {
        let suite = trivial_suite(tests);
        seconds(suite.path(), HOSTALLOC, "test --lib --limit 2G");
        let probe = fs::read_to_string(suite.path().join("probe")).unwrap();
        let (time, peak) = probe.split_once(' ').unwrap();
        let each = time.parse::<f64>().unwrap() * 1e6 / tests as f64;
        println!("  {tests:6} tests  {each:5.0} µs of processor time each, peak {peak}");
    }
}

fn watched(folder: &TempDir, options: &str, role: &str) -> Command {
    let mut command = Command::new(HOSTALLOC);
    command
        .args(options.split(' '))
        .arg(env::current_exe().unwrap())
        .args(role.split(' '));
    command
        .current_dir(folder)
        .env("HOSTALLOC_SHARED_DIR", folder.path());
    command
}

fn overshoot() {
    let folder = TempDir::new().unwrap();
    let cores = thread::available_parallelism().unwrap().get();
    println!("The kernel's peak for a greedy test, past its limit of {LIMIT_MIB} MiB");
    let kinds = [(1, "small"), (1, "huge"), (cores, "small"), (cores, "huge")];
    for (threads, pages) in kinds {
        let options = format!("run --limit {LIMIT_MIB}MiB --");
        let command = || watched(&folder, &options, &format!("as-greedy {threads} {pages}"));
        print_overshoot(threads, pages, 1, command);
    }
    println!("The same beside another test in its process");
    for (threads, pages) in kinds {
        let suite = built_suite(&format!(
            "{}#[test] fn greedy() {{ be_greedy({threads}, {}) }}\n\
             #[test] fn other() {{ std::thread::sleep(std::time::Duration::from_secs(1)) }}",
            include_str!("greedy.rs"),
            pages == "huge"
        ));
        print_overshoot(threads, pages, 101, || {
            // A known hog would run alone.
            let _ = fs::remove_dir_all(suite.path().join("target/hostalloc"));
            let mut command = Command::new(HOSTALLOC);
            command.args(["test", "--lib", &format!("--limit={LIMIT_MIB}MiB")]);
            command.args(["--", "--test-threads=2"]);
            command.current_dir(&suite).env_remove("CARGO_TARGET_DIR");
            command
        });
    }
}

/// `failed` is the status with which `command` says that the test was stopped.
fn print_overshoot(threads: usize, pages: &str, failed: i32, command: impl Fn() -> Command) {
    let round = |_| {
        let child = command()
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let pid = child.map(|child| child.id()).unwrap();
        let mut status = 0;
        // SAFETY: `rusage` is plain data, and both pointers are valid.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::wait4(pid as i32, &mut status, 0, &mut usage);
            usage
        };
        assert_eq!(libc::WEXITSTATUS(status), failed, "it was not stopped");
        usage.ru_maxrss as f64 / 1024.0 - LIMIT_MIB as f64
    };
    let past: Vec<f64> = (0..4 * ROUNDS).map(round).collect();
    let worst = past.iter().copied().fold(0.0, f64::max);
    println!(
        "  {threads:2} threads, {pages:5} pages  median {:3.0} MiB, worst {worst:3.0} MiB",
        median(past)
    );
}

fn watching() {
    let folder = TempDir::new().unwrap();
    println!("Watching a test that holds 256 MiB, far from its bounds");
    for (threads, forks) in [(1, 0), (100, 0), (1, 4)] {
        let role = format!("as-idle {threads} {forks}");
        let output = watched(&folder, "run --limit 4G --", &role)
            .output()
            .unwrap();
        let share: f64 = String::from_utf8_lossy(&output.stdout).parse().unwrap();
        println!(
            "  {threads:3} threads, {forks} forks  {:.2}% of a core",
            share * 100.0
        );
    }
}

fn be_idle(threads: usize, forks: usize) {
    const SETTLING: Duration = Duration::from_secs(1);
    let _block = black_box(vec![1_u8; 256 * MIB]);
    for _ in 0..forks {
        // SAFETY: this process has one thread so far.
        if unsafe { libc::fork() } == 0 {
            return thread::sleep(WATCHED_FOR + 2 * SETTLING);
        }
    }
    for _ in 1..threads {
        thread::spawn(|| thread::sleep(2 * WATCHED_FOR));
    }
    thread::sleep(SETTLING);
    let (since, before) = (Instant::now(), watchers_seconds());
    thread::sleep(WATCHED_FOR);
    print!(
        "{}",
        (watchers_seconds() - before) / since.elapsed().as_secs_f64()
    );
}
