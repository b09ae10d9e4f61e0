//! Keeps the verdicts that the runner gave, for the totals and the user's result files.

use std::collections::HashMap;
use std::io;

use hostalloc_protocol::judge::Verdict;
use indexmap::IndexMap;

use crate::events::{Event, Sink};
use crate::sinks::relay::Relay;
use crate::watcher::Watcher;

pub struct Tally {
    relay: Relay,
    /// Why the runner failed each of these, with the lines. An empty name stands for the program.
    pub complaints: IndexMap<String, String>,
    /// Why it skipped each of these.
    pub skips: HashMap<String, String>,
}

impl Tally {
    pub fn new(watcher: &Watcher) -> Self {
        Self {
            relay: Relay {
                prefix: "",
                binary: watcher.binary().binary,
            },
            complaints: IndexMap::new(),
            skips: HashMap::new(),
        }
    }

    /// Result files know a case only by its own name.
    pub fn rename(&mut self, test: &str, case: &str) {
        if let Some(complaint) = self.complaints.shift_remove(test) {
            self.complaints.insert(case.into(), complaint);
        }
    }
}

impl Sink for Tally {
    fn hear(&mut self, event: Event) -> io::Result<()> {
        match &event {
            Event::Complaint { test, text, .. } => {
                *self.complaints.entry(test.clone()).or_default() += text;
                // What the case printed comes before the reason that it ended.
                self.relay.flush()?;
            }
            Event::Ended {
                test,
                verdict: Verdict::Skipped(cause),
                ..
            } if cause.is_news() => drop(self.skips.insert(test.clone(), cause.to_string())),
            _ => {}
        }
        self.relay.hear(event)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.relay.flush()
    }
}
