//! Memory that goes while a batch runs, and that no process shows, as socket buffers do.

use std::time::{Duration, Instant};

use super::growth::Growth;
use crate::meter::tree::Tree;

/// The kernel adds up a running process's time only at its ticks.
const SEVERAL_TICKS: Duration = Duration::from_millis(30);

#[derive(Default)]
pub struct Unseen {
    bytes: usize,
    growth: Growth,
    /// The batch's processor time, and when that last changed.
    worked: Option<(Duration, Instant)>,
}

impl Unseen {
    /// What is free or accounted for has changed from `before` to `now`.
    pub fn note(&mut self, before: usize, now: usize, tree: &Tree) {
        let time = tree.processor_time();
        self.worked.take_if(|(then, _)| *then != time);
        let (_, at) = self.worked.get_or_insert_with(|| (time, Instant::now()));
        // A batch that sleeps takes nothing.
        if at.elapsed() < SEVERAL_TICKS {
            self.bytes += before.saturating_sub(now);
        }
        self.bytes = self.bytes.saturating_sub(now.saturating_sub(before));
        self.growth.note(self.bytes);
    }

    /// How much has gone, if more is still going.
    pub fn while_growing(&self) -> usize {
        if self.growth.is_recent() {
            self.bytes
        } else {
            0
        }
    }
}
