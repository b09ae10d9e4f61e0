//! Messages written straight to file descriptor 2.
//!
//! `eprintln!` would allocate under libtest's capture, and captured text is lost on an abort.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::fmt::{self, Write};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Text, uncancelled};

/// Below Linux's `PIPE_BUF`, so that lines from different threads and processes never mix.
const LONGEST_LINE: usize = 2048;

struct OneLine(Text<LONGEST_LINE>);

impl Write for OneLine {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|c| match c.is_control() {
            true => write!(self.0, "{}", c.escape_debug()),
            false => self.0.write_char(c),
        })
    }
}

/// Writes one line, with any control character in it escaped.
pub fn write_line(message: fmt::Arguments<'_>) {
    let mut line = OneLine(Text::new());
    let _ = line.write_fmt(message);
    line.0.terminate(b'\n');
    uncancelled(|| write_all(line.0.as_bytes()));
}

/// The C library's `write` would change the line's ending, and miss a redirected handle.
#[cfg(windows)]
fn write_all(bytes: &[u8]) {
    use std::os::windows::io::{AsRawHandle, FromRawHandle};

    let handle = io::stderr().as_raw_handle();
    if handle.is_null() {
        return;
    }
    // SAFETY: the handle is open, and only borrowed, as the file is never closed.
    let file = unsafe { std::fs::File::from_raw_handle(handle) };
    let _ = io::Write::write_all(&mut *std::mem::ManuallyDrop::new(file), bytes);
}

#[cfg(not(windows))]
fn write_all(mut rest: &[u8]) {
    while !rest.is_empty() {
        // SAFETY: the pointer and the length describe `rest`.
        let written = unsafe { libc::write(2, rest.as_ptr().cast(), rest.len() as _) };
        match usize::try_from(written) {
            Ok(written @ 1..) => rest = &rest[written..],
            Err(_) if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            _ => return,
        }
    }
}

/// Writes one line that starts with `hostalloc: `.
pub fn say(message: fmt::Arguments<'_>) {
    write_line(format_args!("hostalloc: {message}"));
}

/// Says why the process cannot go on, and aborts it.
#[cold]
pub fn die(why: &str) -> ! {
    say(format_args!("{why}"));
    std::process::abort()
}

/// `debug_assert!` for code inside the allocator, where a panic would allocate and unwind. It says
/// which condition failed, and aborts.
macro_rules! debug_assert_nounwind {
    ($condition:expr) => {
        if cfg!(debug_assertions) && !$condition {
            $crate::os::die(concat!(
                "internal error at ",
                file!(),
                ":",
                line!(),
                ": expected ",
                stringify!($condition)
            ));
        }
    };
}
pub(crate) use debug_assert_nounwind;

/// Ends the process without running exit handlers, which might allocate.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// A warning that a process gives at most once.
pub struct WarnOnce(AtomicBool);

impl WarnOnce {
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub fn say(&self, message: fmt::Arguments<'_>) {
        if !self.0.load(Relaxed) && !self.0.swap(true, Relaxed) {
            say(format_args!("warning: {message}"));
        }
    }
}

/// Caps one kind of message. Each thread keeps its own, so one noisy test cannot silence the next.
pub struct RepeatCap(Cell<u8>);

impl RepeatCap {
    const LINES: u8 = 10;

    pub const fn new() -> Self {
        Self(Cell::new(0))
    }

    /// Whether to print the next line. Says so when it starts to hold `what` back.
    pub fn allows(&self, what: &str) -> bool {
        let earlier = self.0.replace(self.0.get().saturating_add(1));
        if earlier == Self::LINES {
            say(format_args!(
                "further {what} on this thread are counted but not shown"
            ));
        }
        earlier < Self::LINES
    }
}
