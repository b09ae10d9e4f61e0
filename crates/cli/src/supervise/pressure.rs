//! How near all tests together are to the budget, and to the end of what is free.

use std::time::{Duration, Instant};

use hostalloc::__private::budget;
use hostalloc::__private::memory::{self, Bound};
use hostalloc_protocol::{Breach, Limit};

use super::peers::{Notice, Peers};
use crate::meter::pace;
use crate::policy::SMALL_BYTES;
use crate::policy::blame::{Shortage, Suspect};

/// A twentieth of the machine is kept free, within these bounds: the time that a test takes to
/// touch it is the time that there is to stop the test.
const MARGIN_SHARE: usize = 20;
const MARGIN_BYTES: (usize, usize) = (16 << 20, 256 << 20);
/// How long another watcher has to stop its test, if that is the one to blame.
const PEER_PATIENCE: Duration = Duration::from_secs(1);

/// What this watcher's tests hold.
#[derive(Default)]
pub struct Load {
    pub suspects: Vec<Suspect>,
    /// Held by tests that have been killed.
    pub releasing: usize,
}

impl Load {
    fn held(&self) -> usize {
        self.suspects.iter().map(|suspect| suspect.held).sum()
    }
}

/// The batch that must be stopped.
pub struct Blame {
    pub token: u64,
    pub breach: Breach,
    /// Whether tests in other processes had a part in it.
    pub is_collision: bool,
}

pub struct Pressure {
    pub budget: usize,
    pool: usize,
    margin: usize,
    free: Option<Bound<'static>>,
    peers: Peers,
    notices: Vec<Notice>,
    next_look: Instant,
    short_since: Option<Instant>,
}

impl Pressure {
    pub fn new() -> Self {
        let pool = memory::total().unwrap_or(usize::MAX);
        let margin = (pool / MARGIN_SHARE).clamp(MARGIN_BYTES.0, MARGIN_BYTES.1);
        // A watcher inside a watched test acts first, as it can stop less.
        let depth = budget::enclosing_tokens().len();
        Self {
            budget: budget::limit().unwrap_or(usize::MAX),
            pool,
            margin: margin + depth * margin / 2,
            free: None,
            peers: Peers::default(),
            notices: Vec::new(),
            next_look: Instant::now(),
            short_since: None,
        }
    }

    /// The most that tests could ever hold.
    pub fn capacity(&self) -> usize {
        self.budget.min(self.pool)
    }

    /// What the tests of other watchers hold.
    pub fn held_by_peers(&self) -> usize {
        self.peers_sum(|_| true, |notice| notice.held + notice.releasing)
    }

    /// How much more can be taken before memory is short.
    pub fn spare(&self) -> usize {
        self.free
            .map_or(usize::MAX, |bound| bound.free.saturating_sub(self.margin))
    }

    /// How much more may be taken by this watcher's tests, which hold `held`.
    pub fn room(&self, held: usize) -> usize {
        let all =
            held + self.peers_sum(|notice| notice.budget == self.budget, |notice| notice.held);
        self.budget.saturating_sub(all).min(self.spare())
    }

    pub fn look_if_due(&mut self, held: usize) {
        if Instant::now() >= self.next_look {
            self.look(held);
        }
    }

    /// Peers first: one whose killed test has left its figures has left the machine's too.
    pub fn look(&mut self, held: usize) {
        self.notices = self.peers.read();
        self.notices.retain(|notice| notice.pool == self.pool);
        self.free = memory::really_free();
        self.next_look = Instant::now() + pace::time_to_take(self.room(held)).min(pace::LONGEST);
    }

    /// The test of this watcher that must be stopped now, if one must.
    pub fn judge(&mut self, load: &Load) -> Option<Blame> {
        self.post(load);
        self.look_if_due(load.held());
        if self.shortage(load).is_none() {
            self.short_since = None;
            return None;
        }
        let trusts_peers =
            self.short_since.get_or_insert_with(Instant::now).elapsed() < PEER_PATIENCE;
        let decision = self.peers.lock_decision();
        if decision.is_err() && trusts_peers {
            return None;
        }
        self.look(load.held());
        let shortage = self.shortage(load)?;
        let is_involved = |notice: &Notice| {
            matches!(shortage, Shortage::Free { .. }) || notice.budget == self.budget
        };
        let theirs = self
            .notices
            .iter()
            .filter(|notice| trusts_peers && is_involved(notice));
        let mut suspects = load.suspects.clone();
        suspects.extend(theirs.filter_map(|notice| notice.suspect));
        let Some(culprit) = shortage.culprit(&suspects) else {
            self.short_since = None;
            return None;
        };
        if !load.suspects.contains(&culprit) {
            return None;
        }
        self.short_since = None;

        let involves_peers = self.peers_sum(is_involved, |notice| notice.held) > 0;
        let is_collision = (load.suspects.len() > 1 || load.releasing > 0 || involves_peers)
            && culprit.held <= self.budget;
        let mut after = Load {
            suspects: load.suspects.clone(),
            releasing: load.releasing + culprit.held,
        };
        after.suspects.retain(|suspect| *suspect != culprit);
        self.post(&after);
        Some(Blame {
            token: culprit.token,
            breach: self.breach(shortage),
            is_collision,
        })
    }

    /// A test has ended. If it held much, the figures that were read before are out of date.
    pub fn note_departure(&mut self, load: &Load) {
        if self.peers.has_posted() || self.room(load.held()) < self.margin {
            self.post(load);
            self.look(load.held());
        }
    }

    fn shortage(&self, load: &Load) -> Option<Shortage> {
        let theirs = self.peers_sum(|notice| notice.budget == self.budget, |notice| notice.held);
        if let excess @ 1.. = (load.held() + theirs).saturating_sub(self.budget) {
            return Some(Shortage::Budget { excess });
        }
        let releasing = load.releasing + self.peers_sum(|_| true, |notice| notice.releasing);
        let (free, margin) = (self.free?.free.saturating_add(releasing), self.margin);
        (free < margin).then_some(Shortage::Free { free, margin })
    }

    fn breach(&self, shortage: Shortage) -> Breach {
        match (shortage, self.free) {
            (Shortage::Free { .. }, Some(bound)) => Breach::Free {
                bytes: bound.free,
                place: bound.to_string(),
            },
            _ => Breach::Budget(Limit {
                bytes: self.budget,
                source: budget::limit_source(),
            }),
        }
    }

    fn post(&mut self, load: &Load) {
        if self.peers.has_posted() || load.held() >= SMALL_BYTES.min(self.budget / 16) {
            let is_large = |suspect: &&Suspect| suspect.held >= SMALL_BYTES;
            let large = load.suspects.iter().filter(is_large).max();
            self.peers.post(Notice {
                budget: self.budget,
                pool: self.pool,
                held: load.held(),
                releasing: load.releasing,
                suspect: large.or(load.suspects.iter().max()).copied(),
            });
        }
    }

    fn peers_sum(
        &self,
        counts: impl Fn(&Notice) -> bool,
        figure: impl Fn(&Notice) -> usize,
    ) -> usize {
        self.notices
            .iter()
            .filter(|notice| counts(notice))
            .map(figure)
            .sum()
    }
}
