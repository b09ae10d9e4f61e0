//! Waits for a child, and meanwhile passes its output on, in bounded memory.

use std::collections::VecDeque;
use std::io::{self, PipeReader, Read, Write};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::{env, thread};

use crate::os::{self, Bytes};

/// Follows the child's last byte. The pipe itself may never end, if the test left a daemon on it.
const END: &[u8] = b"\xff\0the child has ended\0\xff";
/// The child's own libtest prints this, which would read as a second run.
const HEADER: &[u8] = b"\nrunning 1 test\n";
/// libtest keeps captured output in memory, so it gets this much from each end.
const KEPT_BYTES: usize = 4 << 20;
const CHUNK_BYTES: usize = 64 << 10;
const WAITER_STACK_BYTES: usize = 256 << 10;

pub fn run(mut command: Command) -> io::Result<ExitStatus> {
    let (pipe, mut pipe_end) = io::pipe()?;
    let mut excerpt = is_captured().then(Excerpt::default);
    command.stdout(pipe_end.try_clone()?);
    if excerpt.is_some() {
        // libtest captures both streams as one, and one pipe keeps them in order.
        command.stderr(pipe_end.try_clone()?);
    }
    let has_ended = &AtomicBool::new(false);
    let (sender, ended) = mpsc::channel();
    // The waiter starts the child, so that no child is left with no one to wait for it.
    let wait = move || {
        let _ = sender.send(command.spawn().and_then(|mut child| {
            let _tie = os::process::tie(&child);
            child.wait()
        }));
        has_ended.store(true, SeqCst);
        // This fails only if the reader has stopped already.
        let _ = pipe_end.write_all(END);
    };
    thread::scope(|threads| {
        let waiter = thread::Builder::new().stack_size(WAITER_STACK_BYTES);
        waiter.spawn_scoped(threads, wait)?;
        pass_on(pipe, has_ended, |bytes| match &mut excerpt {
            Some(excerpt) => excerpt.push(bytes),
            None => {
                let mut stdout = io::stdout().lock();
                let _ = stdout.write_all(bytes).and_then(|()| stdout.flush());
            }
        });
        io::Result::Ok(())
    })?;
    if let Some(excerpt) = excerpt {
        print!("{}", excerpt.into_text());
    }
    ended.recv().map_err(io::Error::other)?
}

fn is_captured() -> bool {
    let by_flag =
        env::args_os().any(|argument| argument == "--nocapture" || argument == "--no-capture");
    !by_flag && env::var_os("RUST_TEST_NOCAPTURE").is_none_or(|value| value == "0")
}

fn pass_on(mut pipe: PipeReader, has_ended: &AtomicBool, mut show: impl FnMut(&[u8])) {
    let mut chunk = vec![0; CHUNK_BYTES];
    let mut held = Vec::new();
    let mut awaits_header = true;
    loop {
        match pipe.read(&mut chunk) {
            Ok(len @ 1..) => held.extend_from_slice(&chunk[..len]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            _ => return show(&held),
        }
        if awaits_header && let Some(at) = find(&held, HEADER) {
            held.drain(at..at + HEADER.len());
            awaits_header = false;
        }
        awaits_header &= held.len() < CHUNK_BYTES;
        // From now on, the bytes may end in a part of the mark.
        if has_ended.load(SeqCst) {
            if let Some(at) = find(&held, END) {
                return show(&held[..at]);
            }
        } else if !awaits_header {
            show(&held);
            held.clear();
        }
    }
}

fn find(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    bytes
        .windows(wanted.len())
        .position(|window| window == wanted)
}

/// The start and the end of some output.
#[derive(Default)]
struct Excerpt {
    start: Vec<u8>,
    left_out_bytes: usize,
    end: VecDeque<u8>,
}

impl Excerpt {
    fn push(&mut self, bytes: &[u8]) {
        let (start, end) = bytes.split_at(bytes.len().min(KEPT_BYTES - self.start.len()));
        self.start.extend_from_slice(start);
        self.end.extend(end);
        let excess = self.end.len().saturating_sub(KEPT_BYTES);
        self.end.drain(..excess);
        self.left_out_bytes += excess;
    }

    fn into_text(mut self) -> String {
        if self.left_out_bytes > 0 {
            let left_out = Bytes(self.left_out_bytes);
            let gap =
                format!("\nhostalloc: {left_out} of output left out; --nocapture shows all\n");
            self.start.extend(gap.bytes());
        }
        self.start.extend_from_slice(self.end.make_contiguous());
        String::from_utf8_lossy(&self.start).into()
    }
}
