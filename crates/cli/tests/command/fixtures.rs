//! A fixture that the first comer pays for makes nobody grow, and hides no growth.

use serde_json::json;

use crate::support::{MIB, grown, measured, stack};

type Lines<'a> = &'a [(u64, &'a str)];

const NOBODY: [&str; 0] = [];

fn test(name: &str, at_peak: Lines, kept: Lines) -> String {
    let bytes = |lines: Lines| lines.iter().map(|(mib, _)| mib * MIB).sum::<u64>();
    let stacks = |lines: Lines| {
        Vec::from_iter(
            lines
                .iter()
                .map(|&(mib, function)| stack(mib, &[(function, function.len() as u32)])),
        )
    };
    measured(
        name,
        json!({
            "shared_process": true, "sampled_bytes": bytes(at_peak), "stacks": stacks(at_peak),
            "kept_bytes": bytes(kept), "kept_stacks": stacks(kept),
        }),
    )
}

fn pays(name: &str, own: u64) -> String {
    test(name, &[(200, "table"), (own, "work")], &[(200, "table")])
}

fn uses(name: &str, own: u64) -> String {
    test(name, &[(own, "work")], &[])
}

#[test]
fn another_order_or_a_filter_changes_no_verdict() {
    let before = pays("a", 20) + &uses("b", 20);
    for others in [uses("a", 20), pays("a", 20), String::new()] {
        assert_eq!(grown(&before, &(pays("b", 20) + &others)), NOBODY);
        assert_eq!(grown(&before, &(pays("b", 40) + &others)), ["b"]);
    }
    assert_eq!(grown(&before, &(pays("a", 40) + &uses("b", 20))), ["a"]);
}

#[test]
fn what_a_fixture_takes_while_it_is_built_moves_with_it() {
    let builds = |name| {
        test(
            name,
            &[(100, "table"), (150, "parse_file")],
            &[(100, "table")],
        )
    };
    assert_eq!(grown(&(builds("a") + &uses("b", 20)), &builds("b")), NOBODY);
}

#[test]
fn a_peak_before_the_fixture_is_the_tests_own() {
    let before = test("a", &[(30, "table")], &[(30, "table")]) + &uses("b", 20);
    assert_eq!(
        grown(&before, &test("b", &[(40, "work")], &[(30, "table")])),
        ["b"]
    );
}

#[test]
fn a_new_leak_or_a_larger_fixture_is_growth() {
    let before = pays("a", 20) + &uses("b", 20);
    for function in ["leak", "table"] {
        let leaks = test("b", &[(20, "work"), (30, function)], &[(30, function)]);
        assert_eq!(grown(&before, &(pays("a", 20) + &leaks)), ["b"]);
        assert_eq!(grown(&before, &leaks), ["b"]);
    }
    let larger = |name| test(name, &[(400, "table"), (20, "work")], &[(400, "table")]);
    assert_eq!(grown(&before, &(larger("a") + &uses("b", 20))), ["a"]);
    assert_eq!(grown(&before, &(larger("b") + &uses("a", 20))), ["b"]);
}
