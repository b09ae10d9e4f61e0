//! `--baseline` and `--tolerance`.

use serde_json::{Value, json};

use crate::support::{MIB, compared, ended, passed, skipped, started};

#[test]
fn growth_up_to_the_tolerance_passes_and_a_byte_more_fails() {
    let cases = [
        (100 * MIB, "", 10 * MIB),
        (100, "", MIB),
        (100 * MIB, " --tolerance 0", 0),
        (100 * MIB, " --tolerance 2.5%", 5 * MIB / 2),
        (100 * MIB, " --tolerance 4mb", 4 * MIB),
        (100 * MIB, " --tolerance 20MiB,5%", 20 * MIB),
    ];
    for (before, flag, allowed) in cases {
        for (now, status) in [(0, 0), (before + allowed, 0), (before + allowed + 1, 1)] {
            let scratch = compared(&passed("t", before), &passed("t", now));
            let ran = scratch.report(&format!("r --baseline base.json{flag}"));
            assert_eq!(ran.status, status, "{before} to {now}{flag}: {ran:?}");
        }
    }
}

#[test]
fn every_format_names_the_test_that_grew() {
    let steady = passed("steady", 90 * MIB);
    let scratch = compared(
        &(passed("grower", 10 * MIB) + &steady),
        &(passed("grower", 25 * MIB) + &steady),
    );
    let verdict = "hostalloc: 1 of 2 tests grew past the tolerance, most of all grower: from 10.0 MiB to 25.0 MiB\n";
    for format in ["table", "markdown", "html"] {
        let ran = scratch.report(&format!("r --baseline base.json --format {format}"));
        assert_eq!((ran.status, &*ran.stderr), (1, verdict));
        let (top, _) = ran.stdout.split_once("2 tests: 2 passed").unwrap();
        assert!(top.contains("The gate failed: 1 of 2 tests grew"), "{top}");
        assert!(
            ran.stdout.contains("Grown past the tolerance (1)") && ran.stdout.contains("+15.0 MiB")
        );
    }
    let ran = scratch.report("r --baseline base.json --format json");
    assert_eq!(
        serde_json::from_str::<Value>(&ran.stdout).unwrap()["grown"],
        json!([{"package": "pkg", "binary": "suite", "test": "grower", "baseline_peak_bytes": 10 * MIB, "peak_bytes": 25 * MIB}])
    );
}

#[test]
fn a_test_with_no_complete_earlier_run_has_not_grown() {
    let failed = ended("c", json!({"outcome": "failed", "peak_heap_bytes": 1}));
    let before = skipped("a", "no room") + &started("b") + &failed + &passed("gone", 1);
    let now = ["a", "b", "c", "new"]
        .map(|test| passed(test, 50 * MIB))
        .concat();
    let steady = passed("steady", 1);
    let ran = compared(&(before + &steady), &(now + &steady)).report("r --baseline base.json");
    assert!(
        ran.status == 0 && ran.stderr.contains("0 of 1 tests grew"),
        "{ran:?}"
    );
}

#[test]
fn a_baseline_that_judges_no_test_does_not_pass() {
    // The second is all that plain tests leave under `cargo test`.
    for (before, now) in [("old", "renamed"), ("", "")] {
        let scratch = compared(&passed(before, 1), &passed(now, 50 * MIB));
        let ran = scratch.report("r --baseline base.json");
        assert!(
            ran.status == 2 && ran.stderr.contains("nothing was compared"),
            "{ran:?}"
        );
        assert!(ran.stdout.contains("50.0 MiB"), "{ran:?}");
    }
}

#[test]
fn a_bad_baseline_or_tolerance_is_an_error_and_not_a_verdict() {
    let scratch = compared(&passed("t", 1), &passed("t", 1));
    let good = std::fs::read_to_string(scratch.path("base.json")).unwrap();
    scratch.write("newer.json", r#"{"version": 2, "tests": {}}"#);
    scratch.write("cut.json", &good[..good.len() / 2]);
    scratch.write("misspelt.json", good.replace("peak_bytes", "peak"));
    let cases = [
        ("absent.json", "cannot use the baseline \"absent.json\""),
        ("newer.json", "format version 2 is newer"),
        ("cut.json", "EOF while parsing"),
        ("misspelt.json", "missing field `peak_bytes`"),
        ("r/a.jsonl", "--format json` writes one"),
        ("base.json --tolerance 10", "write a percentage"),
        ("base.json --tolerance=-5%", "write a percentage"),
        ("base.json --tolerance nan%", "write a percentage"),
        ("base.json --tolerance 2,5%", "write a percentage"),
    ];
    for (arguments, cause) in cases {
        let ran = scratch.report(&format!("r --baseline {arguments}"));
        assert!(
            ran.status == 2 && ran.stderr.contains(cause),
            "{arguments}: {ran:?}"
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_endless_baseline_is_refused_in_little_memory() {
    let scratch = compared(&passed("t", 1), &passed("t", 1));
    let entry = r#"{"package":"","binary":"","test":"t","outcome":"passed","peak_bytes":1},"#;
    for (source, file, cause) in [
        ("true", "/dev/zero", "has not ended"),
        ("yes ' '", "/dev/stdin", "has not ended"),
        (
            &format!(r#"(echo '{{"version":1,"tests":['; yes '{entry}')"#),
            "/dev/stdin",
            "has not ended",
        ),
        ("truncate -s 1T huge; true", "huge", "larger than 256 MiB"),
        ("mkfifo idle; true", "idle", "nothing writes"),
    ] {
        let script = format!(r#"ulimit -d 40000; {source} | "$0" report r --baseline {file}"#);
        let mut shell = scratch.command("sh");
        let ran = crate::support::run(shell.args(["-c", &script, env!("CARGO_BIN_EXE_hostalloc")]));
        assert!(
            ran.status == 2 && ran.stderr.contains(file) && ran.stderr.contains(cause),
            "{source}: {ran:?}"
        );
    }
}
