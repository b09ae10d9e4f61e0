//! How the attribute and the runner both hear from a child.

use std::io;
use std::process::Command;

use hostalloc_protocol::judge::{Progress, Told};

use crate::allocator::channel::{self, Listener};
use crate::allocator::stacks::Picture;
use crate::settings::{CHILD_VARIABLE, INBOX_VARIABLE};

/// The parent's end of one child's channel. Keep it until the child has ended.
pub struct Link {
    listener: Listener,
    test: Option<String>,
}

impl Link {
    /// `test` names the one libtest test that the child is to run. If that has the attribute, it
    /// then starts no child of its own, writes no record, and leaves its verdict to this side.
    pub fn new(test: Option<&str>) -> io::Result<Self> {
        Ok(Self {
            listener: Listener::new()?,
            test: test.map(Into::into),
        })
    }

    /// Gives the other end to the first process under `command` that has hostalloc in it.
    pub fn attach(&self, command: &mut Command) {
        self.listener.attach(command);
        command.env_remove(INBOX_VARIABLE);
        match &self.test {
            Some(test) => command.env(CHILD_VARIABLE, test),
            None => command.env_remove(CHILD_VARIABLE),
        };
    }

    /// What the child has said so far.
    pub fn told(&self) -> Told {
        let news = self.listener.news();
        Told {
            has_allocator: self.listener.has_allocator(),
            attribute: news.and_then(|news| serde_json_wasm::from_slice(&news).ok()),
            counted: self.listener.counted(),
            latest_null: self.listener.latest_null(),
            fatal_null: self.listener.fatal_null(),
            needs_bytes: None,
        }
    }

    /// The peak resident size of the child `pid`, once its one test is over, and all that is left is
    /// to name its leaks or print its abort.
    pub fn resident_at_end(&self, pid: u32) -> Option<usize> {
        self.test.as_ref().and(self.listener.resident_at_end(pid))
    }

    /// What held the child's heap at its peak, if it sampled that.
    pub fn picture(&self) -> Option<Picture> {
        self.listener.picture().read()
    }
}

/// Tells the parent how far this process's one test has come.
pub(super) fn post(progress: &Progress) {
    if let Some(channel) = channel::inherited() {
        channel.post_news(&serde_json_wasm::to_vec(progress).expect("progress is plain data"));
    }
}
