use super::*;

fn cases(script: &str) -> Batch {
    let program = build("cc", "cases.c", include_str!("programs/cases.c"));
    let (start, end) = ("<start>", "<end>");
    Batch::start(program, script, Attribution::Marks { start, end })
}

#[test]
fn each_case_has_what_was_taken_between_its_marks() {
    // `tee` writes the same marks again.
    let mut batch = cases("{ \"$0\" && touch passed; } | tee copy; test -e passed");
    let usages = batch.finish();
    let expected = [
        ("frees", 10, 0),
        ("keeps", 5, 5),
        ("forks", 7, 0),
        ("maps", 12, 6),
        ("remaps", 9, 0),
        ("appends", 3, 0),
        ("churns", 0, 0),
        ("churns, then grows", 20, 20),
        ("aligns", 6, 6),
    ];
    assert_eq!(batch.labels(), expected.map(|row| row.0));
    assert_figures(&usages, &expected);
    let shown = batch.shown(&usages["keeps"].kept_by);
    assert!(shown.contains("cases.c:19 in touched\n"), "{shown}");
}

#[test]
fn very_many_short_cases_are_all_reported() {
    let mut batch = cases("exec \"$0\" 30000");
    let usages = batch.finish();
    assert!(
        batch
            .labels()
            .into_iter()
            .eq((0..30_000).map(|it| it.to_string()))
    );
    assert_figures(&usages, &[("776", 0, 0), ("777", 4, 0), ("778", 0, 0)]);
}

#[test]
fn very_many_processes_leave_nothing_behind() {
    let mut batch =
        cases("for _ in $(seq 600); do sh -c 'kill -9 $$'; done 2>/dev/null; \"$0\" 1000");
    assert_figures(&batch.finish(), &[("777", 4, 0)]);
    let known = batch
        .samples
        .with_books(|books| books.family.processes.len());
    assert!(known < 400, "{known}");
}
