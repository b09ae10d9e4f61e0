//! Input: reads of GoogleTest's event stream. Where they end changes neither the news nor the
//! verdicts for the result file, no more cases pass than the stream says, and a failure that is
//! cleared up late reaches that file.

#![no_main]

use hostalloc_cli::fuzzing::googletest::{Ledger, Stream};
use hostalloc_cli::fuzzing::{News, Said};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let reads = fuzz::reads(input);
    assert_eq!(follow(&reads), follow(&[&reads.concat()]));
});

fn follow(reads: &[&[u8]]) -> (Vec<(String, Said)>, Vec<String>) {
    let (mut stream, mut ledger) = (Stream::new(None, true), Ledger::default());
    let mut news = Vec::new();
    for read in reads {
        stream.take(read, &mut ledger, &mut news);
    }
    stream.close_case(&mut ledger, &mut news);
    stream.abandon_case(&mut ledger);
    // The reader does this when a result file says so.
    let late = Vec::from_iter(stream.unclear.iter().map(|case| case.name.clone()));
    for case in &mut stream.unclear {
        case.said = Some(Said::Failed);
    }
    stream.report_cleared(&mut ledger, &mut news);
    for name in late {
        assert_eq!(ledger.cases[&name].said, Said::Failed);
    }

    let is_pass = |it: &&News| matches!(it, News::Ended { said, .. } if *said == Said::Passed);
    let text = String::from_utf8_lossy(&reads.concat()).into_owned();
    assert!(news.iter().filter(is_pass).count() <= text.matches("TestEnd&passed=1").count());

    let cases = ledger.cases.into_iter().map(|(name, it)| (name, it.said));
    (cases.collect(), fuzz::shown(&news))
}
