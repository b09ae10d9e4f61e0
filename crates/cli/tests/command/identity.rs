//! Which entry of the baseline a test is held against.

use serde_json::json;

use crate::support::{MIB, grown, measured};

fn held(test: &str, mib: u64) -> String {
    measured(test, json!({"held_bytes": mib * MIB}))
}

fn in_bin(test: &str, mib: u64) -> String {
    held(test, mib).replace(r#""package""#, r#""kind":"bin","package""#)
}

/// Doc tests of one item, by line and MiB.
fn docs(item: &str, tests: &[(u32, u64)]) -> String {
    let test = |&(line, mib)| held(&format!("src/lib.rs - {item}(line {line})"), mib);
    tests.iter().map(test).collect::<String>() + &held("steady", 1)
}

#[test]
fn a_library_and_a_binary_of_one_name_are_told_apart() {
    let run = |bin| held("smoke", 100) + &in_bin("smoke", bin);
    assert_eq!(grown(&run(10), &run(90)), ["smoke"]);
    assert_eq!(grown(&run(10), &run(10)), [""; 0]);
    // The binary's test is new.
    assert_eq!(grown(&held("smoke", 100), &run(200)), [""; 0]);
}

#[test]
fn an_entry_without_a_kind_still_serves_a_binarys_test() {
    assert_eq!(grown(&held("cli", 10), &in_bin("cli", 90)), ["cli"]);
    let merged = held("smoke", 100) + &held("smoke", 10);
    let scratch = crate::support::compared(&merged, &(held("smoke", 100) + &in_bin("smoke", 200)));
    let ran = scratch.report("r --baseline base.json");
    assert!(
        ran.stderr
            .contains("1 of 2 tests grew past the tolerance, most of all smoke (pkg::bin/suite)"),
        "{ran:?}"
    );
}

#[test]
fn doc_tests_are_followed_as_they_move_come_and_go() {
    let before = docs("load ", &[(3, 10), (9, 100), (15, 40)]);
    for (now, lines) in [
        (&[(9, 10), (15, 100), (21, 40)][..], &[][..]),
        (&[(9, 100), (15, 100), (21, 40)], &[9]),
        (&[(3, 300), (9, 10), (15, 100), (21, 40), (27, 1)], &[]),
        (&[(4, 10), (10, 300), (16, 100), (22, 40)], &[]),
        (&[(4, 100), (10, 40)], &[]),
        (&[(3, 100), (9, 40)], &[]),
        (&[(4, 10), (10, 200)], &[10]),
    ] {
        let names = lines
            .iter()
            .map(|line| format!("src/lib.rs - load (line {line})"));
        assert_eq!(
            grown(&before, &docs("load ", now)),
            Vec::from_iter(names),
            "{now:?}"
        );
    }
}

#[test]
fn the_second_releases_names_for_doc_tests_still_match() {
    let now = docs("load ", &[(4, 90)]);
    for before in [
        docs("", &[(3, 10)]),
        held("a doc test", 10) + &held("steady", 1),
    ] {
        assert_eq!(grown(&before, &now), ["src/lib.rs - load (line 4)"]);
    }
    assert_eq!(grown(&docs("other ", &[(4, 10)]), &now), [""; 0]);
}

#[test]
fn a_case_that_wrote_its_own_record_matches_the_runners() {
    let case = |runner, mib| {
        measured(
            "Suite.Case",
            json!({"runner": runner, "peak_heap_bytes": mib * MIB}),
        )
    };
    assert_eq!(
        grown(&case("plain", 10), &case("hostalloc run", 20)),
        ["Suite.Case"]
    );
}
