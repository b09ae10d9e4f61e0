//! Input: the runner's complaint, a process's stream, and its result file. The user's XML and JSON
//! files can be read, and each has every failure.

#![no_main]

use std::time::{Duration, SystemTime};

use hostalloc_cli::fuzzing::elements;
use hostalloc_cli::fuzzing::googletest::{Entry, Ledger, Outcome, Results, Stream};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [complaint, events, file] = fuzz::split(input).map(String::from_utf8_lossy);
    let mut ledger = Ledger::default();
    Stream::new(None, false).take(events.as_bytes(), &mut ledger, &mut Vec::new());
    ledger.enter_file(&file);

    let names = ledger.cases.keys().map(|it| &**it).chain(["Not.Run"]);
    let entries = Vec::from_iter(names.map(Entry::unlisted));
    let complaint = complaint.split_once(' ');
    let complaints = complaint.into_iter().map(|it| (it.0.into(), it.1.into()));
    let (complaints, skips) = (complaints.collect(), Default::default());
    let results = Results::overruled(&entries, &ledger, &complaints, &skips, SystemTime::now());
    let (mut xml, mut json) = (Vec::new(), Vec::new());
    results.write_xml(Duration::ZERO, &mut xml).unwrap();
    results.write_json(Duration::ZERO, &mut json).unwrap();
    let json: Value = serde_json::from_slice(&json).unwrap();

    let rows = results.suites.values().flatten();
    let failures = rows.filter(|row| row.outcome == Outcome::Failed).count()
        + usize::from(!results.outside.is_empty());
    let root = elements(str::from_utf8(&xml).unwrap()).next().unwrap();
    let cases = root.all("testsuite").flat_map(|it| it.all("testcase"));
    assert_eq!(cases.filter_map(|it| it.child("failure")).count(), failures);
    let suites = json["testsuites"].as_array().unwrap().iter();
    let cases = suites.flat_map(|it| it["testsuite"].as_array().unwrap());
    assert_eq!(
        cases.filter(|it| it["failures"].is_array()).count(),
        failures
    );
});
