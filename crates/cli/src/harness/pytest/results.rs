//! Keeps each test's verdict, for the process that gives pytest's summary after a restart.

use std::io;

use hostalloc_protocol::judge::Verdict;
use indexmap::IndexMap;
use serde::Serialize;

use crate::events::{Event, Sink};
use crate::sinks::relay::Relay;

/// What a failure that is no one test's is called.
const NO_TEST: &str = "hostalloc";

#[derive(Serialize)]
pub struct Outcome {
    pub test: String,
    pub outcome: &'static str,
    pub text: String,
    /// Whether the verdict is hostalloc's, whatever pytest has reported.
    pub overrules: bool,
}

pub struct Results {
    pub by_test: IndexMap<String, Outcome>,
    relay: Relay,
}

impl Results {
    pub fn new() -> Self {
        Self {
            by_test: IndexMap::new(),
            // A killed pytest leaves its line of progress unfinished.
            relay: Relay {
                prefix: "\n",
                ..Relay::default()
            },
        }
    }

    fn set(&mut self, test: &str, outcome: &'static str, text: String, overrules: bool) {
        let test = if test.is_empty() { NO_TEST } else { test };
        let outcome = Outcome {
            test: test.into(),
            outcome,
            text,
            overrules,
        };
        self.by_test.insert(test.into(), outcome);
    }

    pub fn has_own_failure(&self) -> bool {
        (self.by_test.values()).any(|it| it.overrules && it.outcome == "failed")
    }
}

impl Sink for Results {
    fn hear(&mut self, event: Event) -> io::Result<()> {
        match &event {
            Event::Ended { test, verdict, .. } => {
                let outcome = match verdict {
                    Verdict::Failed(_) => "failed",
                    Verdict::Skipped(_) => "skipped",
                    Verdict::Passed | Verdict::Unknown => "passed",
                };
                let text = verdict.cause().map(ToString::to_string).unwrap_or_default();
                let overrules = verdict.cause().is_some_and(|cause| cause.is_news());
                self.set(test, outcome, text, overrules);
            }
            Event::Complaint { test, text, .. } => {
                self.set(test, "failed", text.trim_end().into(), true);
            }
            _ => {}
        }
        self.relay.hear(event)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.relay.flush()
    }
}
