//! Input: a byte for each listed case, odd if it is wanted, then GoogleTest's list. The filter
//! selects exactly the wanted cases.

#![no_main]

use std::collections::{BTreeSet, HashSet};

use hostalloc_cli::fuzzing::googletest::{filter, lookalikes, parse};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choices, list] = fuzz::split(input);
    let Ok((entries, _)) = parse(&String::from_utf8_lossy(list)) else {
        return;
    };
    for entry in &entries {
        assert_eq!(format!("{}.{}", entry.suite(), entry.case()), entry.name);
    }
    let all = Vec::from_iter(BTreeSet::from_iter(entries.into_iter().map(|it| it.name)));
    let alike = lookalikes(&all);
    let wanted = (all.iter().zip(choices))
        .filter(|(name, choice)| *choice % 2 == 1 && !alike.contains_key(*name));
    let wanted = HashSet::from_iter(wanted.map(|(name, _)| name.clone()));
    for filter in [filter(&wanted, Some(&all)), filter(&wanted, None)] {
        assert!(!filter.contains(['-', '\n']), "{filter:?}");
        for name in &all {
            let is_selected = filter.split(':').any(|pattern| matches(pattern, name));
            assert_eq!(is_selected, wanted.contains(name), "{name:?} {filter:?}");
        }
    }
});

/// As GoogleTest does, for a pattern whose only star is at its end.
fn matches(pattern: &str, name: &str) -> bool {
    let (start, fits) = match pattern.strip_suffix('*') {
        Some(start) => (start, start.len() <= name.len()),
        None => (pattern, pattern.len() == name.len()),
    };
    assert!(!start.contains('*'));
    fits && (start.bytes().zip(name.bytes())).all(|(one, other)| one == b'?' || one == other)
}
