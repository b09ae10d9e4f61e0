//! A request on its way to a share.

use std::time::{Duration, Instant};

use super::claim::{Claim, Place};
use super::denied::{Cause, Denied};
use super::labels::Printable;
use super::queue::{Queue, SharedQueue};
use super::request::{Request, Turn};
use super::{POLL, ancestors, folder};
use crate::os::{self, Bytes};
use crate::settings;

/// How often a waiter says again what it is waiting for.
const REMINDER: Duration = Duration::from_secs(60);
/// Joining takes microseconds, so another process that is doing so is waited for even when
/// `HOSTALLOC_WAIT` is zero.
const JOIN_PATIENCE: Duration = Duration::from_secs(2);
const JOIN_RETRY: Duration = Duration::from_micros(200);

/// A test's part of the budget, given back when dropped or when the process dies.
#[must_use = "the share is given back when dropped"]
pub struct Share {
    queue: &'static SharedQueue,
    place: Option<Place>,
    waited: Duration,
}

impl Share {
    /// How long the test stood in the queue.
    pub fn waited(&self) -> Duration {
        self.waited
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if let Some(place) = self.place {
            self.queue.leave(place);
        }
    }
}

impl std::fmt::Debug for Share {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut share = f.debug_struct("Share");
        share.field("waited", &self.waited).finish_non_exhaustive()
    }
}

/// A place in the queue, given up when dropped.
#[derive(Debug)]
pub struct Ticket {
    request: Request,
    share: Share,
    since: Instant,
    /// Claims ahead can only leave, so their labels are read once.
    learned_ahead: Vec<Place>,
    /// Since when another process has kept this one from joining.
    locked_out: Option<Instant>,
    next_reminder: Duration,
}

impl Ticket {
    /// Fails if the request can never fit. The first [`Self::try_start`] joins the queue.
    pub fn new(request: Request) -> Result<Self, Denied> {
        if let Some(cause) = request.impossibility() {
            return Err(Denied::new(request.bytes, Duration::ZERO, cause));
        }
        Ok(Self {
            request,
            share: Share {
                queue: SharedQueue::of_this_process(),
                place: None,
                waited: Duration::ZERO,
            },
            since: Instant::now(),
            learned_ahead: Vec::new(),
            locked_out: None,
            next_reminder: Duration::ZERO,
        })
    }

    /// Takes the share if its turn has come. A last peak must also fit `room`, together with the
    /// other shares.
    pub fn try_start(&mut self, room: usize) -> Result<bool, Denied> {
        self.advance(&mut self.share.queue.lock(), room)
    }

    /// The share, once [`Self::try_start`] has said yes.
    pub fn into_share(self) -> Share {
        self.share
    }

    pub(super) fn wait(mut self) -> Result<Share, Denied> {
        let shared = self.share.queue;
        let mut queue = shared.lock();
        loop {
            match self.advance(&mut queue, usize::MAX) {
                Ok(false) => {}
                started => {
                    // Dropping the share takes the lock.
                    drop(queue);
                    return started.map(|_| self.share);
                }
            }
            let is_joining = (self.locked_out).is_some_and(|since| since.elapsed() < JOIN_PATIENCE);
            queue = shared.wait(queue, if is_joining { JOIN_RETRY } else { POLL });
        }
    }

    fn advance(&mut self, queue: &mut Queue, room: usize) -> Result<bool, Denied> {
        self.share.waited = self.since.elapsed();
        let is_overdue = self.share.waited >= settings::get().wait;
        let turn = match self.share.place {
            Some(place) => self.turn(queue, place, room, is_overdue),
            None if queue.try_enter() => self.join(queue, room, is_overdue),
            None => return self.stay_locked_out(),
        };
        match turn {
            Turn::Never(refusal) => return Err(self.denied(Cause::Refused(refusal))),
            Turn::Later(_) if self.request.terms.learned && !is_overdue => return Ok(false),
            Turn::Later(obstacle) if !self.request.terms.learned => {
                if is_overdue {
                    let others = queue.others(self.share.place);
                    return Err(self.denied(Cause::TimedOut(obstacle, others)));
                }
                if self.is_reminder_due() {
                    os::say(format_args!(
                        "{} is waiting for {} {obstacle}: {:.3}",
                        Printable(&self.request.name),
                        Bytes(self.request.bytes),
                        queue.others(self.share.place),
                    ));
                }
                return Ok(false);
            }
            Turn::Now | Turn::Later(_) => {}
        }
        if let Some(place) = self.share.place {
            queue.start_holding(place);
        }
        Ok(true)
    }

    /// Between entering the queue and the exit. A descendant of a holder joins only when it can
    /// start, as what is left to borrow changes while it waits.
    fn join(&mut self, queue: &mut Queue, room: usize, is_overdue: bool) -> Turn {
        self.locked_out = None;
        let Request { name, bytes, .. } = &self.request;
        let mut terms = self.request.terms.clone();
        let everyone = queue.everyone();
        let ancestors = ancestors::shares_among(&everyone);
        if let Some(&nearest) = ancestors.last() {
            let loan = *(terms.loan).insert(ancestors::loan(&everyone, nearest, *bytes));
            let rest = bytes - loan.bytes;
            let turn = self.request.turn_with_loan(&everyone, &ancestors, rest);
            if matches!(turn, Turn::Now) {
                let place = *self
                    .share
                    .place
                    .insert(queue.add(&everyone, name, rest, terms));
                queue.start_holding(place);
            }
            queue.exit();
            return turn;
        }
        let place = *self
            .share
            .place
            .insert(queue.add(&everyone, name, *bytes, terms));
        queue.exit();
        let learned = everyone.iter().filter(|entry| entry.is_learned());
        self.learned_ahead = learned.map(|entry| entry.claim.place).collect();
        self.turn(queue, place, room, is_overdue)
    }

    fn turn(&self, queue: &mut Queue, place: Place, room: usize, is_overdue: bool) -> Turn {
        if self.request.terms.learned {
            return self.request.learned_turn(&queue.everyone(), place, room);
        }
        // A last peak that waits may be waiting for this very test, and none may fail it.
        let passes_over = |claim: Claim| {
            (is_overdue || !claim.holding) && self.learned_ahead.contains(&claim.place)
        };
        self.request.turn(queue, place, passes_over)
    }

    fn stay_locked_out(&mut self) -> Result<bool, Denied> {
        if self.locked_out.get_or_insert_with(Instant::now).elapsed() <= JOIN_PATIENCE {
            return Ok(false);
        }
        if self.request.terms.learned {
            return Ok(true);
        }
        if self.share.waited > settings::get().wait {
            return Err(self.denied(Cause::FileStuck(folder())));
        }
        if self.is_reminder_due() {
            let (name, folder) = (Printable(&self.request.name), folder());
            os::say(format_args!(
                "{name} is waiting for another process to unlock the lock file in {folder:?}"
            ));
        }
        Ok(false)
    }

    fn is_reminder_due(&mut self) -> bool {
        let is_due = self.share.waited >= self.next_reminder;
        if is_due {
            self.next_reminder = self.share.waited + REMINDER;
        }
        is_due
    }

    fn denied(&self, cause: Cause) -> Denied {
        Denied::new(self.request.bytes, self.since.elapsed(), cause)
    }
}
