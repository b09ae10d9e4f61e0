//! What counts as growth, what is blamed for it, and what cannot be compared.

use serde_json::{Value, json};

use crate::support::{MIB, Ran, compared, measured, passed, skipped, stack};

/// Judges the records of one test, beside another that stays the same.
fn judge_records(before: &str, now: &str, flags: &str) -> Ran {
    let steady = measured("steady", heap(1));
    let scratch = compared(&(steady.clone() + before), &(steady + now));
    scratch.report(format!("r --baseline base.json {flags}").trim())
}

fn judge(before: Value, now: Value, flags: &str) -> Ran {
    judge_records(&measured("t", before), &measured("t", now), flags)
}

fn heap(mib: u64) -> Value {
    json!({"peak_heap_bytes": mib * MIB})
}

fn with(mut fields: Value, name: &str, value: impl Into<Value>) -> Value {
    fields[name] = value.into();
    fields
}

#[track_caller]
fn assert_says(ran: Ran, status: i32, words: &str) {
    assert!(
        ran.status == status && ran.stderr.contains(words),
        "{ran:?}"
    );
}

#[test]
fn a_test_that_grew_until_it_was_refused_or_skipped_has_grown() {
    for outcome in ["failed", "skipped"] {
        // It met its limit within the tolerance, and nobody knows where it would have ended.
        for wanted in [105, 512] {
            let now =
                json!({"outcome": outcome, "peak_heap_bytes": 3, "wanted_bytes": wanted * MIB});
            let words = format!("t: from 100.0 MiB to at least {wanted}.0 MiB");
            assert_says(judge(heap(100), now, ""), 1, &words);
        }
    }
}

#[test]
fn so_has_one_that_the_runner_stopped_for_memory_outside_the_heap() {
    let before = with(heap(1), "held_bytes", 10 * MIB);
    let now = json!({"outcome": "failed", "peak_heap_bytes": MIB, "held_bytes": 200 * MIB, "stopped": true});
    assert_says(judge(before, now, ""), 1, "to at least 200.0 MiB held");
}

#[test]
fn so_has_one_in_the_first_releases_records() {
    let now = skipped("t", "refused 512.0 MiB: 3 B in use, limit 256.0 MiB");
    let ran = judge_records(&passed("t", 10 * MIB), &now, "");
    assert_says(ran, 1, "t: from 10.0 MiB to at least 512.0 MiB");
}

#[test]
fn a_skip_on_a_smaller_machine_is_no_growth_unless_skips_are_gated() {
    let before = with(heap(100), "needs_bytes", 900 * MIB);
    let refused = json!({"outcome": "skipped", "peak_heap_bytes": 0, "wanted_bytes": 100 * MIB});
    let denied = json!({"outcome": "skipped", "needs_bytes": 900 * MIB, "wanted_bytes": 900 * MIB});
    for now in [refused, denied] {
        assert_says(
            judge(before.clone(), now.clone(), ""),
            0,
            "skipped in this run (1 test: t)",
        );
        assert_says(
            judge(before.clone(), now.clone(), "--gate skips"),
            1,
            "newly skipped: t",
        );
        assert_says(judge(now.clone(), now, "--gate skips"), 0, "0 of 1 tests");
    }
}

#[test]
fn needs_that_were_raised_until_the_test_is_skipped_have_grown() {
    let before = with(heap(100), "needs_bytes", 112 * MIB);
    let now = json!({"outcome": "skipped", "needs_bytes": 900 * MIB, "wanted_bytes": 900 * MIB});
    assert_says(
        judge(before, now, ""),
        1,
        "from 112.0 MiB to 900.0 MiB of `needs`",
    );
}

#[test]
fn other_figures_are_gated_only_on_request() {
    for (field, check, words) in [
        (
            "allocations",
            "Allocations",
            "from 20971520 to 52428800 allocations",
        ),
        (
            "resident_bytes",
            "skips,resident",
            "to 50.0 MiB resident\n  outside the counted heap",
        ),
    ] {
        let [before, noisy, now] = [20, 21, 50].map(|mib| with(heap(1), field, mib * MIB));
        let flags = format!("--gate {check}");
        assert_says(judge(before.clone(), now.clone(), ""), 0, "0 of 2");
        assert_says(judge(before.clone(), noisy, &flags), 0, "0 of 2");
        assert_says(judge(before, now, &flags), 1, words);
    }
    assert_says(judge(heap(1), heap(1), "--gate leaks"), 2, "the checks are");
}

#[test]
fn memory_outside_the_heap_is_gated_by_default() {
    let held = |mib| json!({"held_bytes": mib * MIB});
    assert_says(judge(held(3), held(7), ""), 0, "0 of 2");
    assert_says(judge(held(3), held(8), ""), 1, "to 8.0 MiB held");
    let [before, now] = [20, 50].map(|mib| with(heap(1), "held_bytes", mib * MIB));
    assert_says(
        judge(before, now, ""),
        1,
        "to 50.0 MiB held\n  outside the counted heap",
    );
    let [before, now] = [20, 50].map(|mib| with(heap(1), "sampled_bytes", mib * MIB));
    assert_says(judge(before, now, ""), 1, "from 20.0 MiB to about 50.0 MiB");
}

#[test]
fn a_held_size_that_the_looks_cut_short_is_raised_to_the_sampled_one() {
    let seen = |held| json!({"held_bytes": held * MIB, "sampled_bytes": 100 * MIB});
    assert_says(judge(seen(85), seen(101), ""), 0, "0 of 2");
    assert_says(
        judge(seen(85), seen(130), ""),
        1,
        "to 130.0 MiB held\n  outside the heap",
    );
}

#[test]
fn a_large_resident_size_excuses_no_growth() {
    let seen = |held| json!({"held_bytes": held * MIB, "resident_bytes": 200 * MIB});
    assert_says(judge(seen(10), seen(150), ""), 1, "to 150.0 MiB held");
}

#[test]
fn a_sampled_peak_may_grow_by_its_error_and_no_more() {
    let sampled = |mib| json!({"sampled_bytes": mib * MIB});
    for (before, now, status) in [
        (0, 2, 0),
        (0, 3, 1),
        (3, 6, 1),
        (100, 115, 0),
        (100, 118, 1),
    ] {
        assert_says(
            judge(sampled(before), sampled(now), ""),
            status,
            "of 2 tests",
        );
    }
}

#[test]
fn each_test_that_is_not_compared_is_named_with_the_reason() {
    let shared = json!({"sampled_bytes": 90 * MIB, "shared_process": true});
    let pooled = json!({"unmeasured": "it used a shared pool"});
    let isolated = json!({"held_bytes": MIB});
    for (before, now, reason) in [
        (&isolated, &shared, "as --isolate does"),
        (&shared, &pooled, "it used a shared pool"),
        (&pooled, &shared, "no complete run in the baseline"),
        (&shared, &isolated, "this run was not sampled"),
        (
            &heap(1),
            &shared,
            "the baseline was not watched by the runner",
        ),
    ] {
        let ran = judge(before.clone(), now.clone(), "");
        assert!(ran.stderr.contains("0 of 1 tests"), "{ran:?}");
        assert_says(ran, 0, &format!("{reason} (1 test: t)"));
    }
    let ran = judge_records(&measured("old", heap(1)), &measured("added", heap(50)), "");
    assert!(
        ran.stderr.contains("1 test of the baseline did not run"),
        "{ran:?}"
    );
    assert_says(ran, 0, "new, with no entry in the baseline (1 test: added)");
}

#[test]
fn one_new_command_passes_although_nothing_is_compared() {
    let command = |name| measured(name, json!({"runner": "hostalloc run", "held_bytes": MIB}));
    for (now, status) in [(command("a"), 0), (command("a") + &command("b"), 2)] {
        let ran = compared(&command("old"), &now).report("r --baseline base.json");
        assert_says(ran, status, "new, with no entry");
    }
}

#[test]
fn the_line_that_grew_is_named_although_an_edit_moved_it() {
    let lines = |total, stacks: &[(u64, &str, u32)]| {
        let stacks = stacks
            .iter()
            .map(|&(mib, function, line)| stack(mib, &[(function, line)]));
        with(heap(total), "stacks", stacks.collect::<Value>())
    };
    let before = lines(100, &[(80, "load", 10), (15, "load", 12), (5, "sort", 40)]);
    for (now, blamed) in [
        (
            lines(130, &[(81, "load", 12), (45, "load", 14), (4, "sort", 42)]),
            "14 in load",
        ),
        (
            lines(
                130,
                &[
                    (80, "load", 11),
                    (15, "load", 13),
                    (30, "load", 10),
                    (5, "sort", 41),
                ],
            ),
            "10 in load",
        ),
        (
            lines(
                130,
                &[
                    (80, "load", 10),
                    (15, "load", 12),
                    (5, "sort", 40),
                    (30, "cache", 50),
                ],
            ),
            "50 in cache",
        ),
    ] {
        let ending = format!("to 130.0 MiB\n  about 30.0 MiB more at src/lib.rs:{blamed}\n");
        let ran = judge(before.clone(), now, "");
        assert!(ran.status == 1 && ran.stderr.ends_with(&ending), "{ran:?}");
    }
}

#[test]
fn one_growth_is_told_once_and_no_trivial_line_is_blamed() {
    let test = |mib, held: u64| {
        let stacks = json!([stack(mib / 50, &[("main", 1)])]);
        json!({"peak_heap_bytes": mib * MIB, "held_bytes": held * MIB, "stacks": stacks})
    };
    let ran = judge(test(50, 55), test(100, 120), "");
    assert!(
        ran.stderr.ends_with("t: from 50.0 MiB to 100.0 MiB\n"),
        "{ran:?}"
    );
    let ran = judge(test(50, 55), test(100, 200), "--gate resident");
    assert_says(
        ran,
        1,
        "or a child process\nhostalloc: also t: from 50.0 MiB",
    );
}

#[test]
fn another_runner_or_profile_is_not_compared() {
    for (field, other) in [("runner", "nextest"), ("profile", "release")] {
        let now = with(heap(50), field, other);
        assert_says(
            judge(heap(1), now.clone(), ""),
            0,
            &format!("this run's is `{other}` (1 test: t)"),
        );
        let alone = compared(&measured("t", heap(1)), &measured("t", now));
        assert_says(
            alone.report("r --baseline base.json"),
            2,
            "nothing was compared",
        );
    }
}

#[test]
fn a_figure_with_threads_missing_is_only_a_lower_bound() {
    let partial = |mib| with(heap(mib), "threads_missing", true);
    assert_says(
        judge(partial(1), heap(50), ""),
        0,
        "threads are missing from the baseline",
    );
    assert_says(
        judge(heap(50), partial(1), ""),
        0,
        "threads are missing from this run",
    );
    assert_says(
        judge(partial(1), partial(1), ""),
        0,
        "without their other threads",
    );
    assert_says(judge(heap(1), partial(50), ""), 1, "1 of 2");
    assert_says(judge(partial(1), partial(50), ""), 1, "1 of 2");
}

#[test]
fn the_first_releases_baseline_judges_todays_records() {
    let judge_now = |now, flags| judge_records(&passed("t", 10 * MIB), &measured("t", now), flags);
    assert_says(judge_now(heap(10), ""), 0, "0 of 2");
    assert_says(judge_now(heap(20), ""), 1, "names no runner or profile");
    let resizing = with(heap(10), "allocations", 900);
    assert_says(
        judge_now(resizing, "--gate allocations"),
        0,
        "only one side counts resizes",
    );
}
