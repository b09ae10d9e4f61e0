//! Input: a file of records. A failure that no later attempt replaces stays one, and the JSON report
//! serves as a baseline.

#![no_main]

use hostalloc_cli::fuzzing::report::{Ranking, RowOutcome, parse_record, write_json};
use hostalloc_protocol::record::{Event, Outcome};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let lines = file.split_inclusive(|&byte| byte == b'\n');
    let records = Vec::from_iter(lines.filter_map(|line| parse_record(line).ok()?));
    let ranking = Ranking::of(records.iter().cloned());

    let has_attempts = records.iter().any(|it| it.attempt.is_some());
    let failures =
        (records.iter()).filter(|it| it.event == Event::End && it.outcome == Some(Outcome::Failed));
    for record in failures.filter(|_| !has_attempts) {
        let mut rows = ranking.tests.iter().chain(&ranking.processes);
        let row = rows.find(|(key, _)| {
            *key.test == record.test
                && key.binary.package == record.package
                && key.binary.name == record.binary
                && key.binary.kind.as_deref() == record.kind.as_deref()
        });
        let outcome = row.unwrap().1.outcome();
        assert!(matches!(
            outcome,
            RowOutcome::Failed | RowOutcome::Unfinished
        ));
    }

    let mut report = Vec::new();
    write_json(&mut report, &ranking, None).unwrap();
    assert!(fuzz::check_baseline(&report));
});
