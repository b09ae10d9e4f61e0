//! The records that tests with the attribute or the C interface write from a shared process.
//!
//! They come through a file in memory, so a test that closes descriptors or a full disk loses none.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::process::{self, Command};

use hostalloc::__private::settings::INBOX_VARIABLE;
use hostalloc_protocol::Cause;
use hostalloc_protocol::judge::{Report, Verdict};
use hostalloc_protocol::record::{Event, Outcome, Record};
use hostalloc_protocol::refusal::Counted;
use rustix::fs::{FallocateFlags, MemfdFlags};

use crate::events::Posted;

/// What has been read is given back to the system in steps of this.
const STEP_BYTES: u64 = 1 << 20;

pub struct Inbox {
    file: File,
    read_bytes: u64,
    partial: Vec<u8>,
    /// `None` for a test that has only begun.
    by_test: HashMap<String, Option<(Report, Posted)>>,
}

impl Inbox {
    pub fn attach(command: &mut Command) -> io::Result<Self> {
        let file = File::from(rustix::fs::memfd_create(
            "hostalloc-inbox",
            MemfdFlags::CLOEXEC,
        )?);
        command.env(
            INBOX_VARIABLE,
            format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()),
        );
        Ok(Self {
            file,
            read_bytes: 0,
            partial: Vec::new(),
            by_test: HashMap::new(),
        })
    }

    pub fn read(&mut self) {
        let Ok(count @ 1..) = self.file.read_to_end(&mut self.partial) else {
            return;
        };
        let steps = self.read_bytes / STEP_BYTES;
        self.read_bytes += count as u64;
        if self.read_bytes / STEP_BYTES > steps {
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = rustix::fs::fallocate(&self.file, hole, 0, self.read_bytes);
        }
        let whole = memchr::memrchr(b'\n', &self.partial).map_or(0, |last| last + 1);
        let lines = self.partial[..whole].split(|&byte| byte == b'\n');
        for record in lines.flat_map(serde_json::from_slice::<Record>) {
            let test = record.test.to_string();
            self.by_test
                .insert(test, (record.event == Event::End).then(|| opened(record)));
        }
        self.partial.drain(..whole);
    }

    /// Whether the test has begun, and reports on itself.
    pub fn expects(&self, test: &str) -> bool {
        self.by_test.contains_key(test)
    }

    pub fn take(&mut self, test: &str) -> Option<(Report, Posted)> {
        self.by_test.remove(test)?
    }
}

fn opened(record: Record<'_>) -> (Report, Posted) {
    let narrow = |bytes: Option<u64>| bytes.map(|bytes| bytes as usize);
    let cause = Cause::Reported(record.reason.unwrap_or_default().into());
    let counted = |peak_heap| Counted {
        peak_heap,
        peak_pinned: narrow(record.peak_pinned_bytes).unwrap_or(0),
        allocations: record.allocations.unwrap_or(0),
        ..Counted::default()
    };
    let report = Report {
        verdict: match record.outcome {
            Some(Outcome::Skipped) => Verdict::Skipped(cause),
            Some(Outcome::Failed) => Verdict::Failed(cause),
            _ => Verdict::Passed,
        },
        counted: narrow(record.peak_heap_bytes).map(counted),
        leaked_bytes: narrow(record.leaked_bytes).unwrap_or(0),
        resident_bytes: narrow(record.resident_bytes),
        wanted_bytes: narrow(record.wanted_bytes),
        waited_ms: record.waited_ms.unwrap_or(0),
        might_fit_alone: record.might_fit_alone,
        ..Report::default()
    };
    let posted = Posted {
        limit: narrow(record.limit_bytes),
        needs: narrow(record.needs_bytes),
        threads_missing: record.threads_missing,
        lines: record.stacks,
        refused: record.refused,
    };
    (report, posted)
}
