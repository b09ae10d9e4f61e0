//! Input: reads of libtest's log. Where they end within a line does not change the entries.

#![no_main]

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::process::Command;

use hostalloc_cli::fuzzing::Said;
use hostalloc_cli::fuzzing::libtest::Log;

thread_local! {
    static LOG: RefCell<(Log, File)> = {
        let mut command = Command::new("");
        let log = Log::attach(&mut command, &std::env::temp_dir()).unwrap();
        let path = command.get_args().last().unwrap();
        RefCell::new((log, File::options().write(true).open(path).unwrap()))
    };
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // An entry is whole at a newline, so a read ends at one only where libtest's writes do.
    let mut reads = fuzz::reads(input);
    reads.retain(|read| !read.ends_with(b"\n"));
    reads.push(b"\n");
    // More might not fit in the pipe.
    if input.len() < 4096 {
        assert_eq!(entries(&reads), entries(&[&reads.concat()]));
    }
});

/// The last read ends with a newline, which leaves the log empty for the next call.
fn entries(reads: &[&[u8]]) -> Vec<(String, Said)> {
    LOG.with_borrow_mut(|(log, pipe)| {
        let read = |bytes: &&[u8]| {
            pipe.write_all(bytes).unwrap();
            log.read(|_| true)
        };
        reads.iter().flat_map(read).collect()
    })
}
