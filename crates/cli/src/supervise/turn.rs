//! A batch's wait for its share of the budget, and for that much to be free.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use hostalloc::__private::budget::labels::Printable;
use hostalloc::__private::budget::{Denied, Request, Share, Ticket};
use hostalloc::__private::settings;
use hostalloc_protocol::Bytes;

use super::pressure::Pressure;
use crate::policy::SMALL_BYTES;
use crate::policy::batch::{Batch, Purpose};
use crate::terminal::warn;

/// A wait is mentioned after the first of these, and then once in the second.
const REMINDERS: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(60));

/// What the watcher's running batches hold, and what more they have been promised.
#[derive(Clone, Copy)]
pub struct Beside {
    pub count: usize,
    pub held: usize,
    pub promised: usize,
}

pub struct Turn {
    pub batch: Batch,
    /// Marks the batch's processes, and its share.
    pub token: u64,
    pub waited: Duration,
    /// It started though other watchers' tests still had the memory, so it will not wait again.
    pub has_waited_in_vain: bool,
    /// It has fewer threads than its harness would use.
    pub is_narrowed: bool,
    name: String,
    /// What each of its tests has declared.
    needs: Option<usize>,
    since: Instant,
    next_reminder: Duration,
    ticket: Option<Ticket>,
    /// Given back when dropped.
    _share: Option<Share>,
}

impl Turn {
    pub fn new(mut batch: Batch, name: String, needs: Option<usize>, threads: usize) -> Self {
        let at_once = batch.threads.min(batch.tests.len()).max(1);
        batch.share_bytes = needs.map_or(batch.share_bytes, |needs| needs.saturating_mul(at_once));
        Self {
            is_narrowed: batch.threads < threads,
            batch,
            token: RandomState::new().hash_one(std::process::id()),
            waited: Duration::ZERO,
            has_waited_in_vain: false,
            name,
            needs,
            since: Instant::now(),
            next_reminder: REMINDERS.0,
            ticket: None,
            _share: None,
        }
    }

    /// What it may take before it is blamed for a shortage: its `needs`, or a rerun's share.
    pub fn promised_bytes(&self) -> Option<usize> {
        let is_rerun = matches!(self.batch.purpose, Purpose::Alone { attempt: 2.. });
        (is_rerun || self.needs.is_some()).then_some(self.batch.share_bytes)
    }

    /// Says whether it now has its share.
    pub fn try_start(&mut self, beside: Beside, pressure: &mut Pressure) -> Result<bool, Denied> {
        let bytes = self.batch.share_bytes;
        pressure.look_if_due(beside.held);
        let least = bytes.max(SMALL_BYTES.min(pressure.budget / 16));
        let fits = beside.promised.saturating_add(least) <= pressure.room(beside.held);
        if bytes == 0 {
            return Ok(fits || beside.count == 0);
        }
        self.waited = self.since.elapsed();
        let has_peers = pressure.held_by_peers() >= SMALL_BYTES;
        let is_overdue = self.waited >= settings::get().wait;
        // The queue is joined only when there is room, so that the time spent behind this watcher's
        // own tests does not count toward `HOSTALLOC_WAIT`. What can never fit is refused at once.
        if self.ticket.is_none() {
            if let Some(needs) = self.needs {
                Ticket::new(Request::new(&self.name, needs))?;
            }
            let awaits_peers = has_peers && !is_overdue && self.needs.is_none();
            if !fits && (beside.count > 0 || awaits_peers) {
                self.remind(beside);
                return Ok(false);
            }
        }
        let mut ticket = self
            .ticket
            .take()
            .map_or_else(|| Ticket::new(self.request()), Ok)?;
        let room = pressure
            .spare()
            .saturating_add(beside.held + pressure.held_by_peers());
        match ticket.try_start(room) {
            Ok(true) => {
                self.has_waited_in_vain = is_overdue && !fits && self.promised_bytes().is_some();
                self._share = Some(ticket.into_share());
                return Ok(true);
            }
            Ok(false) => self.ticket = Some(ticket),
            // Tests that hold no share may have the memory that it lacks.
            Err(denied)
                if denied.lacked_headroom() && (beside.count > 0 || (has_peers && !is_overdue)) => {
            }
            Err(denied) => return Err(denied),
        }
        if !self.is_declared() {
            self.remind(beside);
        }
        Ok(false)
    }

    /// The needs of several tests at once are only a wish: fewer at a time would do.
    fn is_declared(&self) -> bool {
        self.needs == Some(self.batch.share_bytes)
    }

    fn request(&self) -> Request {
        let request = Request::new(&self.name, self.batch.share_bytes).for_watched(self.token);
        if self.is_declared() {
            request
        } else {
            request.learned()
        }
    }

    fn remind(&mut self, beside: Beside) {
        if beside.count == 0 && self.waited >= self.next_reminder {
            self.next_reminder = self.waited + REMINDERS.1;
            let (name, bytes) = (Printable(&self.name), Bytes(self.batch.share_bytes));
            warn(format_args!(
                "{name} is waiting for {bytes}, which other runs' tests are using"
            ));
        }
    }
}
