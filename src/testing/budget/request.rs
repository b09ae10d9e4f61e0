//! What a test asks of the budget, and whether its turn has come.

use super::claim::{Claim, Entry, Place, claimed_bytes};
use super::denied::{Cause, Obstacle};
use super::labels::Terms;
use super::queue::Queue;
use crate::allocator::admission;
use crate::{Refusal, RefusalKind};

/// A test's request for a share.
#[derive(Clone, Debug)]
pub struct Request {
    pub(super) name: String,
    pub(super) bytes: usize,
    pub(super) terms: Terms,
    shared_limit: Option<usize>,
}

pub(super) enum Turn {
    Now,
    Later(Obstacle),
    Never(Refusal),
}

impl Request {
    /// For the `needs` of a test that this thread runs.
    pub fn new(name: &str, bytes: usize) -> Self {
        Self {
            name: name.into(),
            bytes,
            terms: Terms {
                thread: super::ancestors::this_thread(),
                ..Terms::default()
            },
            shared_limit: super::limit(),
        }
    }

    /// The test will run in a process that has `token` in [`hostalloc_protocol::WATCHED_VARIABLE`].
    pub fn for_watched(mut self, token: u64) -> Self {
        self.terms.token = Some(token);
        self
    }

    /// The size is a last peak. That never skips or fails a test, this one or another.
    pub fn learned(mut self) -> Self {
        self.terms.learned = true;
        self
    }

    /// Why no wait could help, if none could.
    pub(super) fn impossibility(&self) -> Option<Cause> {
        let exceeded = |limit: &usize| self.bytes > *limit;
        if self.terms.learned {
            None
        } else if let Some(limit) = admission::limit().filter(exceeded) {
            Some(Cause::OverProcessLimit(limit))
        } else if let Some(limit) = self.shared_limit.filter(exceeded) {
            Some(Cause::OverSharedLimit(limit))
        } else if super::total_memory().is_some_and(|total| exceeded(&total)) {
            crate::check(self.bytes).err().map(Cause::OverMachine)
        } else {
            None
        }
    }

    /// For declared needs, with a place in the queue.
    pub(super) fn turn(
        &self,
        queue: &mut Queue,
        place: Place,
        passes_over: impl Fn(Claim) -> bool,
    ) -> Turn {
        // A watched test has a process, and so that process's limit, to itself.
        let process_limit = admission::limit().filter(|_| self.terms.token.is_none());
        if let Some(limit) = process_limit
            && queue.own_bytes_ahead(place) > limit - self.bytes
        {
            return Turn::Later(Obstacle::ProcessLimit(limit));
        }
        let room = self.shared_limit() - self.bytes;
        let Some(waiting_ahead) = queue.waiting_ahead_within(place, room, passes_over) else {
            return Turn::Later(Obstacle::SharedLimit(self.shared_limit()));
        };
        // Free memory, too, goes first to those who came first.
        if crate::check(self.bytes.saturating_add(waiting_ahead)).is_ok() {
            return Turn::Now;
        }
        // Look for holders before asking again: one may finish, and free its memory, in between.
        let (held_here, held_elsewhere) = (queue.is_held_here(), queue.is_held_elsewhere());
        match self.check() {
            _ if waiting_ahead > 0 => Turn::Later(Obstacle::FreeMemory),
            Ok(()) => Turn::Now,
            // Other processes give nothing back to this one's limit.
            Err(refusal) if refusal.kind() == RefusalKind::Limit => match process_limit {
                Some(limit) if held_here => Turn::Later(Obstacle::ProcessLimit(limit)),
                _ => Turn::Never(refusal),
            },
            Err(_) if held_here || held_elsewhere => Turn::Later(Obstacle::FreeMemory),
            Err(refusal) => Turn::Never(refusal),
        }
    }

    /// For a last peak, which must fit `room` too. With nobody in its way it starts, whatever its
    /// size.
    pub(super) fn learned_turn(&self, everyone: &[Entry], place: Place, room: usize) -> Turn {
        let in_the_way = |other: &&Entry| other.claim.holding || other.claim.place < place;
        match claimed_bytes(everyone.iter().filter(in_the_way)) {
            0 => Turn::Now,
            taken if taken.saturating_add(self.bytes) <= room.min(self.shared_limit()) => Turn::Now,
            _ => Turn::Later(Obstacle::SharedLimit(self.shared_limit())),
        }
    }

    /// For a descendant of the tests whose shares are at `ancestors`, which lend all but `rest`.
    ///
    /// It passes the tests that wait, and those that hold only a last peak: any of them may be
    /// waiting for an ancestor.
    pub(super) fn turn_with_loan(
        &self,
        everyone: &[Entry],
        ancestors: &[Place],
        rest: usize,
    ) -> Turn {
        let holders = || everyone.iter().filter(|entry| entry.claim.holding);
        let strangers = || holders().filter(|entry| !ancestors.contains(&entry.claim.place));
        let counts = |entry: &&Entry| self.terms.learned || !entry.is_learned();
        let taken = claimed_bytes(holders().filter(counts));
        let is_alone = !strangers().any(|entry| counts(&entry));
        if rest > 0 && !is_alone && taken.saturating_add(rest) > self.shared_limit() {
            return Turn::Later(Obstacle::SharedLimit(self.shared_limit()));
        }
        if self.terms.learned {
            return Turn::Now;
        }
        match self.check() {
            Ok(()) => Turn::Now,
            Err(refusal) if is_alone || refusal.kind() == RefusalKind::Limit => {
                Turn::Never(refusal)
            }
            Err(_) => Turn::Later(Obstacle::FreeMemory),
        }
    }

    /// Idle pinned memory goes back before a test waits or skips for want of it.
    fn check(&self) -> Result<(), Refusal> {
        crate::check(self.bytes).or_else(|refusal| match admission::reclaim() {
            true => crate::check(self.bytes),
            false => Err(refusal),
        })
    }

    fn shared_limit(&self) -> usize {
        self.shared_limit.unwrap_or(usize::MAX)
    }
}
