use std::io::{BufRead, BufReader, Write};

use super::*;

const RUSTC: &str = concat!(
    "rustc --test --edition=2024 --target=",
    env!("TARGET_TRIPLE")
);
const SOURCE: &str = include_str!("programs/suite.rs");

fn suite(filter: &str, threads: usize) -> Batch {
    let program = build(RUSTC, "suite.rs", SOURCE);
    let script = format!("env \"$0\" {filter} --test-threads {threads}; exit $?");
    let one_at_a_time = threads == 1;
    Batch::start(program, &script, Attribution::Threads { one_at_a_time })
}

/// Calls `look` each time that the suite asks for it.
fn serve(batch: &mut Batch, mut look: impl FnMut(&mut Batch)) {
    for line in BufReader::new(batch.child.stdout.take().unwrap()).lines() {
        if line.unwrap().contains("look at") {
            batch.note_starts();
            look(batch);
            batch.child.stdin.as_mut().unwrap().write_all(b"!").unwrap();
        }
    }
}

#[test]
fn five_tests_side_by_side_each_get_their_own_figure() {
    let mut batch = suite("five::", 5);
    let usages = batch.finish();
    let expected = [
        ("five::blocks", 8, 0),
        ("five::c", 30, 30),
        ("five::nothing", 0, 0),
        ("five::process", 20, 0),
        ("five::thread", 12, 0),
    ];
    assert_eq!(batch.labels(), expected.map(|row| row.0));
    assert_figures(&usages, &expected);
    assert_about("the whole", batch.samples.whole().peak, 70);

    let line = 1 + SOURCE
        .lines()
        .position(|it| it.ends_with("// small blocks"))
        .unwrap();
    let shown = batch.shown(&usages["five::blocks"].at_peak);
    assert!(
        shown.contains(&format!("suite.rs:{line} in blocks")),
        "{shown}"
    );
    assert!(!shown.contains("child process"), "{shown}");
    let shown = batch.shown(&usages["five::process"].at_peak);
    assert!(
        shown.contains("in touched, in the child process `suite`"),
        "{shown}"
    );
    assert!(batch.shown(&usages["five::c"].kept_by).contains(" in c"));
}

#[test]
fn children_count_for_their_test_however_they_start_and_end() {
    let mut batch = suite("kids::", 4);
    serve(&mut batch, |batch| {
        drop(batch.samples.resident_stacks(None))
    });
    let expected = [
        ("kids::forked", 20, 0),
        ("kids::killed", 20, 0),
        ("kids::shell", 20, 0),
        ("kids::static_", 16, 6),
    ];
    assert_figures(&batch.finish(), &expected);
}

#[test]
fn a_shared_pool_gives_no_test_a_false_figure() {
    let usages = suite("pool::first pool::second", 2).finish();
    for usage in usages.values() {
        assert!(usage.is_uncertain && usage.peak < MIB);
    }
    assert_eq!(usages.len(), 2);
}

#[test]
fn a_test_that_runs_alone_has_what_the_pool_takes() {
    let usages = suite("pool::x pool::y", 1).finish();
    assert_figures(&usages, &[("pool::x", 4, 0), ("pool::y", 8, 0)]);
}

#[test]
fn only_real_pages_count_and_a_helpers_are_no_proof() {
    let (mut batch, mut looks) = (suite("waits", 2), 0);
    serve(&mut batch, |batch| {
        let owner = batch.owners[0].0;
        let resident = batch.samples.resident(owner);
        assert_about("the estimate", resident.estimate, 16 + 8 + 20);
        assert!(
            (35 * MIB..37 * MIB).contains(&resident.proven),
            "{}",
            resident.proven
        );
        let stacks = batch.samples.resident_stacks(Some(owner));
        let shown = batch.shown(&stacks);
        assert!(shown.starts_with("\n  about     24.0 MiB"), "{shown}");
        looks += 1;
    });
    assert_eq!(looks, 1);
    assert_figures(&batch.finish(), &[("waits", 44, 0)]);
}
