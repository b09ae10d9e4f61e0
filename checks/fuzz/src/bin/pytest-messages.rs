//! Input: reads of the plug-in's pipe. Where they end does not change the news, a test passes only
//! if a message says so, and a failure is one in the summary too.

#![no_main]

use std::fs::File;
use std::io::Write;
use std::process::ExitStatus;

use hostalloc_cli::fuzzing::pytest::{Messages, Results};
use hostalloc_cli::fuzzing::{Event, News, Reader, Said, Sink};
use hostalloc_protocol::Cause;
use hostalloc_protocol::judge::Verdict;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let reads = fuzz::reads(input);
    let whole = reads.concat();
    let news = follow(&[&whole]);
    assert_eq!(fuzz::shown(&follow(&reads)), fuzz::shown(&news));

    let lines = whole.split(|&byte| byte == b'\n');
    let mut passes = lines
        .filter_map(|line| serde_json::from_slice::<Value>(line.strip_prefix(b"\x1e")?).ok())
        .filter(|message| message["ended"][1] == "passed");
    let mut results = Results::new();
    for item in news {
        match item {
            News::Ended {
                test,
                said: Said::Passed,
                ..
            } => {
                assert!(passes.any(|message| message["ended"][0] == test));
            }
            News::Ended { test, said, .. } if said == Said::Failed && !test.is_empty() => {
                let ended = Event::Ended {
                    test: test.clone(),
                    label: None,
                    verdict: Verdict::Failed(Cause::Reported(String::new())),
                };
                results.hear(ended).unwrap();
                assert_eq!(results.by_test[&test].outcome, "failed");
            }
            _ => {}
        }
    }
});

fn follow(reads: &[&[u8]]) -> Vec<News> {
    let mut messages = Messages::new(Default::default(), false, String::new()).unwrap();
    let mut pipe = File::options()
        .write(true)
        .open(messages.address())
        .unwrap();
    let mut news = Vec::new();
    // More might not fit in the pipe.
    for read in reads.iter().flat_map(|read| read.chunks(4096)) {
        pipe.write_all(read).unwrap();
        messages.read(&mut news);
    }
    messages.finish(ExitStatus::default(), &mut news);
    news
}
