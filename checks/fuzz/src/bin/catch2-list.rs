//! Input: what a Catch2 program lists. Its lines also serve as names, each of which must be read
//! back from a list of either version.

#![no_main]

use std::collections::HashSet;

use hostalloc_cli::fuzzing::Text;
use hostalloc_cli::fuzzing::catch2::{parse, specs};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    for version in [2, 3] {
        let all = listed(&text, version);
        let wanted = HashSet::from_iter(all.iter().step_by(2).cloned());
        specs(&wanted, Some(&all), false);
        specs(&wanted, None, true);
    }

    let names = text.lines().map(str::trim_ascii);
    for name in names.filter(|it| !it.contains(char::is_control)) {
        // Version 2 quotes a name that begins with `#`, so one that looks quoted is ambiguous.
        if !(name.starts_with("\"#") && name.ends_with('"')) {
            let quote = if name.starts_with('#') { "\"" } else { "" };
            assert_eq!(listed(&format!("{quote}{name}{quote}\t@a:1\n"), 2), [name]);
        }
        // XML has no way to write these.
        if !name.contains(['\u{fffe}', '\u{ffff}']) {
            let list = format!("<a><TestCase><Name>{}</Name></TestCase></a>", Text(name));
            assert_eq!(listed(&list, 3), [name]);
        }
    }
});

fn listed(text: &str, version: u8) -> Vec<String> {
    parse(text, version).into_iter().map(|it| it.name).collect()
}
