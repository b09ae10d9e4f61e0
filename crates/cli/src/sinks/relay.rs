//! For a program that shows its own results: only what hostalloc has to add, on standard error.

use std::io::{self, Write};

use hostalloc::__private::budget::labels::Printable;
use hostalloc_protocol::judge::Verdict;
use hostalloc_protocol::{Cause, Moment};

use crate::events::{Event, Sink, Stream};
use crate::terminal::warn;

#[derive(Default)]
pub struct Relay {
    /// What comes before a complaint.
    pub prefix: &'static str,
    /// Names a test that has no name of its own.
    pub binary: String,
}

impl Sink for Relay {
    fn hear(&mut self, event: Event) -> io::Result<()> {
        match event {
            Event::Output(Stream::Out, text) => io::stdout().write_all(&text),
            Event::Output(Stream::Err, text) => io::stderr().write_all(&text),
            Event::Ended {
                test,
                verdict: Verdict::Skipped(cause),
                ..
            } if cause.is_news() => {
                let name = if test.is_empty() { &self.binary } else { &test };
                warn(format_args!("SKIPPED {}: {cause}", Printable(name)));
                Ok(())
            }
            // The signal is passed on as it is, and the caller has its own words for that.
            Event::Complaint {
                cause:
                    Cause::Ended {
                        moment: Moment::Unknown,
                        ..
                    },
                ..
            } => Ok(()),
            Event::Complaint { text, .. } => {
                io::stderr().write_all(format!("{}{text}", self.prefix).as_bytes())
            }
            Event::Remark { test, remark } => {
                io::stderr().write_all(remark.about(&test).as_bytes())
            }
            _ => Ok(()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
