//! Lines, memory over time and folded stacks.

use serde_json::json;

use crate::support::{MIB, Scratch, measured, passed, stack};

/// Line 88 holds the most, but only when both of its callers are added up.
fn index() -> Scratch {
    let stacks = [
        stack(30, &[("insert", 88), ("build", 14)]),
        stack(45, &[("tokenize", 31)]),
        stack(25, &[("insert", 88), ("merge", 20)]),
    ];
    Scratch::with(measured(
        "builds",
        json!({"peak_heap_bytes": 100 * MIB, "stacks": stacks}),
    ))
}

#[test]
fn the_top_line_is_the_users_own_and_sums_its_stacks() {
    for format in ["table", "markdown"] {
        let text = index().report(&format!("r --format {format}")).stdout;
        assert!(
            text.contains("src/lib.rs:88 in insert") && !text.contains("tokenize"),
            "{text}"
        );
    }
    assert_eq!(
        index().json("r")["tests"][0]["lines"],
        json!([
            {"bytes": 55 * MIB, "function": "insert", "file": "src/lib.rs", "line": 88, "own": true},
            {"bytes": 45 * MIB, "function": "tokenize", "file": "src/lib.rs", "line": 31, "own": true},
        ])
    );
}

#[test]
fn no_line_is_blamed_for_memory_outside_the_heap() {
    let figures = json!({"peak_heap_bytes": MIB, "held_bytes": 90 * MIB, "stacks": [stack(1, &[("open", 3)])]});
    let table = Scratch::with(measured("t", figures)).report("r").stdout;
    assert!(
        table.contains("(outside the counted heap)") && !table.contains("open"),
        "{table}"
    );
}

#[test]
fn a_refused_request_is_blamed_but_never_shown_as_held() {
    let scratch = Scratch::with(measured(
        "t",
        json!({
            "outcome": "failed", "peak_heap_bytes": MIB, "wanted_bytes": 101 * MIB,
            "stacks": [stack(1, &[("open", 3)])], "refused": stack(100, &[("resize", 9)]),
        }),
    ));
    assert!(
        scratch
            .report("r")
            .stdout
            .contains("src/lib.rs:9 in resize")
    );
    assert!(
        scratch
            .report("r --format html")
            .stdout
            .contains("refused 100.0 MiB")
    );
    assert!(
        !scratch
            .report("r --format folded")
            .stdout
            .contains("resize")
    );
}

#[test]
fn the_hungriest_run_explains_a_test_in_any_order() {
    let [low, high] = [(1, "low"), (2, "high")].map(|(mib, function)| {
        measured(
            "t",
            json!({"peak_heap_bytes": mib * MIB, "stacks": [stack(mib, &[(function, 1)])]}),
        )
    });
    for records in [low.clone() + &high, high + &low] {
        assert_eq!(
            Scratch::with(records).json("r")["tests"][0]["lines"][0]["function"],
            "high"
        );
    }
}

#[test]
fn folded_has_a_line_for_each_stack_with_the_outermost_frame_first() {
    let expected = "\
suite;builds;tokenize (src/lib.rs:31);dep::grow (?) 47185920
suite;builds;build (src/lib.rs:14);insert (src/lib.rs:88);dep::grow (?) 31457280
suite;builds;merge (src/lib.rs:20);insert (src/lib.rs:88);dep::grow (?) 26214400
";
    assert_eq!(index().report("r --format folded").stdout, expected);
}

#[test]
fn folded_keeps_frames_and_binaries_apart() {
    let record = measured(
        "a;b",
        json!({"peak_heap_bytes": 1, "stacks": [stack(1, &[("<[u8; 4]>::f", 1)])]}),
    );
    let scratch = Scratch::with(record.replace("pkg", "other") + &record);
    let rest = "::suite;a；b;<[u8； 4]>::f (src/lib.rs:1);dep::grow (?) 1048576\n";
    assert_eq!(
        scratch.report("r --format folded").stdout,
        format!("other{rest}pkg{rest}")
    );
}

#[test]
fn folded_says_why_it_is_empty() {
    let ran = Scratch::with(passed("t", 1)).report("r --format folded");
    assert!(
        ran.status == 0 && ran.stdout.is_empty() && ran.stderr.contains("no stacks"),
        "{ran:?}"
    );
}

#[test]
fn the_page_opens_a_test_to_its_lines() {
    let html = index().report("r --format html").stdout;
    let (_, opened) = html.split_once("</summary>").unwrap();
    assert!(opened.contains("about 55.0 MiB"), "{opened}");
    assert!(opened.contains("src/lib.rs:88 in insert<small>called from src/lib.rs:14 in build"));
}

#[test]
fn the_page_adds_up_only_the_tests_that_overlap() {
    let test = |name, started_ms: u64, mib: u64| {
        measured(
            name,
            json!({
                "run": "1", "started_ms": started_ms, "duration_ms": 100, "budget_bytes": 200 * MIB,
                "held_bytes": mib * MIB, "held_over_time": [[0, 0], [50, mib * MIB]],
            }),
        )
    };
    let records = test("a", 1000, 60) + &test("b", 1020, 40) + &test("later", 1120, 90);
    let html = Scratch::with(records).report("r --format html").stdout;
    assert!(
        html.contains("3 tests held about 100.0 MiB at most: 50% of the budget of 200.0 MiB"),
        "{html}"
    );
    assert_eq!(html.matches("<svg").count(), 4);
}

#[test]
fn no_mix_of_extreme_figures_breaks_a_format() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut records = |tests: u32| -> String {
        let record = |number: u32| {
            let outcome = random.choice(["passed", "failed", "skipped", "unknown"]);
            let mut fields = json!({"outcome": outcome, "stopped": random.bool(), "run": random.choice(["1", "2"])});
            let mut figure = || random.choice([0, 1, MIB, u64::MAX - 1, u64::MAX]).unwrap();
            fields["stacks"] =
                json!([{"bytes": figure()}, {"bytes": figure(), "frames": [{"function": ""}]}]);
            fields["held_over_time"] = json!([[figure(), figure()], [figure(), figure()]]);
            for name in "peak_heap peak_pinned held wanted needs limit budget resident".split(' ') {
                fields[format!("{name}_bytes")] = json!(Some(figure()).filter(|_| figure() > 0));
            }
            (fields["started_ms"], fields["duration_ms"]) = (figure().into(), figure().into());
            measured(&format!("t{}", number % 300), fields)
        };
        (0..tests).map(record).collect()
    };
    let scratch = crate::support::compared(&records(300), &records(400));
    for format in ["table", "markdown", "html", "json", "folded"] {
        let gate = "--baseline base.json --gate allocations,skips,resident";
        let ran = scratch.report(&format!("r --format {format} --top 999 {gate}"));
        assert_eq!(ran.status, 1, "{format}: {}", ran.stderr);
        assert!(
            !ran.stdout.contains("NaN") && !ran.stdout.contains("inf%"),
            "{format}"
        );
    }
}
