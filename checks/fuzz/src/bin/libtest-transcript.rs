//! Input: a byte of options, then reads of standard output and, after a `!`, entries of the log.
//! Whatever is printed, a test starts once and ends once, and ends as the log says if there is one.

#![no_main]

use std::collections::{HashMap, HashSet};

use hostalloc_cli::fuzzing::libtest::{Shape, Transcript};
use hostalloc_cli::fuzzing::{News, Said};

const IGNORED: &str = "c";
const TESTS: [&str; 4] = ["a", "b", IGNORED, "[k] a ... b"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [options, input @ ..] = input else { return };
    let shape = Shape {
        threads: usize::from(options & 3) + 1,
        has_log: options & 4 != 0,
        is_live: options & 8 != 0,
        heading: " stdout ----",
    };
    let tests = TESTS.map(|test| (test.to_owned(), test == IGNORED));
    let mut transcript = Transcript::new(tests.into_iter(), shape);
    let (mut news, mut logged) = (Vec::new(), HashMap::new());
    for read in fuzz::reads(input) {
        match read {
            b"!" => transcript.believe_the_log(&mut news),
            [b'!', test, result] if shape.has_log => {
                let test = TESTS[usize::from(*test) % TESTS.len()];
                let said = logged.entry(test).or_insert(match result {
                    b'o' => Said::Passed,
                    b'i' => Said::Ignored(String::new()),
                    _ => Said::Failed,
                });
                transcript.log(test, said.clone());
            }
            _ => transcript.output(read, &mut news),
        }
    }
    transcript.finish(&mut news);

    let (mut started, mut ended) = (HashSet::new(), HashMap::new());
    for item in &news {
        match item {
            News::Started(test) => assert!(started.insert(test)),
            News::Ended { test, said, .. } => {
                assert!(started.contains(test) || test == IGNORED);
                assert_eq!(ended.insert(&**test, said.clone()), None);
            }
            _ => {}
        }
    }
    assert_eq!(transcript.unconfirmed, 0);
    if shape.has_log {
        assert_eq!(ended, logged);
    }
});
