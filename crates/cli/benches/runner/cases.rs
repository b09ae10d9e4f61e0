//! What `hostalloc run` adds to each case of a GoogleTest or Catch2 program, and how that grows.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use tempfile::TempDir;

use super::linux::{HOSTALLOC, median};

const ROUNDS: usize = 7;
const COUNTS: [usize; 3] = [2000, 20_000, 200_000];

/// Each registers `CASES` empty cases. With `CRASH` set, the tenth aborts.
const SHARED: &str = r#"
#include <cstdlib>
#include <string>
static const int cases = atoi(getenv("CASES")), crashing = getenv("CRASH") ? 9 : -1;
"#;
const GOOGLETEST: &str = r#"
#include <gtest/gtest.h>
struct Case : testing::Test {
    bool crashes;
    Case(bool crashes) : crashes(crashes) {}
    void TestBody() override { if (crashes) abort(); }
};
static const bool done = [] {
    for (int n = 0; n < cases; ++n)
        testing::RegisterTest("Suite", ("Case/" + std::to_string(n)).c_str(), 0, 0, "a.cpp", 1,
                              [n] { return new Case(n == crashing); });
    return true;
}();
"#;
const CATCH2: &str = r#"
#include <catch2/catch.hpp>
static const bool done = [] {
    for (int n = 0; n < cases; ++n)
        Catch::AutoReg(Catch::makeTestInvoker(n == crashing ? abort : +[] { CHECK(true); }),
                       {"a.cpp", 1}, "", {"case " + std::to_string(n)});
    return true;
}();
"#;

/// What [`measure`] gives alone, and watched.
type Round = ((f64, f64), (f64, f64));

pub fn cases() {
    for (name, source, libraries) in [
        ("GoogleTest", GOOGLETEST, "-lgtest -lgtest_main -pthread"),
        ("Catch2 2", CATCH2, "-lCatch2WithMain"),
    ] {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("a.cpp"), [SHARED, source].concat()).unwrap();
        let mut compiler = Command::new("g++");
        compiler
            .args(["-O2", "a.cpp", "-o", "t"])
            .args(libraries.split(' '));
        if !compiler
            .current_dir(&folder)
            .status()
            .is_ok_and(|it| it.success())
        {
            println!("SKIPPED: g++ or {name} is not installed");
            continue;
        }
        println!("{name}, empty cases, the median of interleaved rounds");
        for count in COUNTS {
            let time = |is_watched, crashes| measure(folder.path(), count, is_watched, crashes);
            let rounds =
                Vec::from_iter((0..ROUNDS).map(|_| (time(false, false), time(true, false))));
            let of = |figure: fn(&Round) -> f64| median(rounds.iter().map(figure).collect());
            println!(
                "  {count:6} cases  {:5.2} s alone, {:5.2} s watched: {:4.1} µs more for each; \
                 largest process {:.0} MiB alone, {:.0} MiB watched; {:.2} s with an early crash",
                of(|it| it.0.0),
                of(|it| it.1.0),
                of(|it| it.1.0 - it.0.0) * 1e6 / count as f64,
                of(|it| it.0.1),
                of(|it| it.1.1),
                time(true, true).0,
            );
        }
    }
}

/// The seconds from start to end, and the peak MiB of the largest process.
fn measure(folder: &Path, count: usize, is_watched: bool, crashes: bool) -> (f64, f64) {
    let mut command = Command::new(if is_watched { HOSTALLOC } else { "./t" });
    command.args(
        ["run", "--limit", "2G", "--", "./t"]
            .iter()
            .filter(|_| is_watched),
    );
    command
        .env("CASES", count.to_string())
        .envs(crashes.then_some(("CRASH", "1")));
    command
        .env("HOSTALLOC_SHARED_DIR", folder)
        .current_dir(folder);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let (since, mut status) = (Instant::now(), 0);
    let pid = command.spawn().map(|child| child.id()).unwrap();
    // SAFETY: `rusage` is plain data, and both pointers are valid.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(pid as i32, &mut status, 0, &mut usage);
        usage
    };
    assert_eq!(status, i32::from(crashes) << 8);
    (
        since.elapsed().as_secs_f64(),
        usage.ru_maxrss as f64 / 1024.0,
    )
}
