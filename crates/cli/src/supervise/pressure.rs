//! How near all tests together are to the budget, and to the end of what is free.

use std::time::{Duration, Instant};

use hostalloc::__private::budget;
use hostalloc::__private::memory::linux::KernelMemory;
use hostalloc::__private::memory::{self, Bound, Source};
use hostalloc_protocol::{Breach, Cause, Limit};

use super::kills::Kills;
use super::peers::{Notice, Peers};
use crate::meter::pace;
use crate::meter::tree::Holder;
use crate::policy::SMALL_BYTES;
use crate::policy::blame::{Shortage, Suspect};
use crate::policy::margins::{self, PEER_PATIENCE};

/// What is free is in many files. With gigabytes to spare, they are read only this often.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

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
    budget_source: Option<String>,
    pool: usize,
    margin: usize,
    free: Option<Bound<'static>>,
    kernel_at_start: Option<KernelMemory>,
    kills: Kills,
    /// What was free or known to be held, when that was last asked.
    accounted: Option<usize>,
    /// Whether what is free has been read since.
    is_news: bool,
    peers: Peers,
    notices: Vec<Notice>,
    next_look: Instant,
    short_since: Option<Instant>,
}

impl Pressure {
    pub fn new() -> Self {
        let pool = memory::total().unwrap_or(usize::MAX);
        Self {
            budget: budget::limit().unwrap_or(usize::MAX),
            budget_source: None,
            pool,
            margin: margins::kept_free(pool, budget::enclosing_tokens().len()),
            kernel_at_start: KernelMemory::now(),
            kills: Kills::new(),
            accounted: None,
            is_news: false,
            free: None,
            peers: Peers::default(),
            notices: Vec::new(),
            next_look: Instant::now(),
            short_since: None,
        }
    }

    /// With a budget and its source in place of the one that this process was given.
    pub fn with_budget(mut self, budget: Option<(usize, String)>) -> Self {
        if let Some((bytes, source)) = budget {
            (self.budget, self.budget_source) = (bytes, Some(source));
        }
        self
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
        (self.budget.saturating_sub(self.held_of_budget(held))).min(self.spare())
    }

    /// Whether this watcher's `held` takes all that share the budget past it.
    pub fn is_over_budget(&self, held: usize) -> bool {
        self.held_of_budget(held) > self.budget
    }

    fn held_of_budget(&self, own: usize) -> usize {
        own + self.peers_sum(|notice| notice.budget == self.budget, |notice| notice.held)
    }

    /// What was free or known to be held before the latest look, and after it, if there has been
    /// one. A fall is memory that no test's figure shows. `known` is this watcher's part.
    pub fn accounted(&mut self, known: usize) -> Option<(usize, usize)> {
        let free = self
            .free
            .filter(|_| std::mem::take(&mut self.is_news))?
            .free;
        let now = free + known + self.held_by_peers();
        Some((self.accounted.replace(now)?, now))
    }

    /// The cause of `victim`'s end, if the kernel has killed a process for lack of memory `since` then,
    /// or else just now.
    pub fn kernels_kill(&mut self, victim: &Holder, since: Option<Instant>) -> Option<Cause> {
        let place = match self.free {
            Some(bound) if matches!(bound.source, Source::Cgroup { .. }) => bound.to_string(),
            _ => "on this machine".into(),
        };
        self.kills.has_risen(since).then(|| Cause::Killed {
            name: victim.name.clone(),
            pid: victim.pid,
            bytes: victim.bytes,
            place,
        })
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
        self.free = (self.kernel_at_start)
            .map_or_else(memory::really_free, KernelMemory::really_free_since);
        self.is_news = true;
        self.kills.read_if_due();
        self.next_look = Instant::now() + pace::time_to_take(self.room(held)).min(LONGEST_PAUSE);
    }

    /// The test of this watcher that must be stopped now, if one must.
    pub fn judge(&mut self, load: &Load) -> Option<Blame> {
        self.post(load);
        self.look_if_due(load.held());
        // One that has nothing to stop stays away from the lock. On a busy machine it could be kept
        // waiting while it holds that, and the hog would run on meanwhile.
        let own_culprit = |shortage: Shortage| shortage.culprit(&load.suspects);
        if self.shortage(load).and_then(own_culprit).is_none() {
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
        let mut breach = self.breach(shortage);
        if shortage.points_to_unseen(&culprit) {
            breach = Breach::Unseen {
                gone: culprit.unseen,
                shortage: breach.into(),
            };
        }
        Some(Blame {
            token: culprit.token,
            breach,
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
        if let excess @ 1.. = self.held_of_budget(load.held()).saturating_sub(self.budget) {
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
                source: self
                    .budget_source
                    .clone()
                    .unwrap_or_else(budget::limit_source),
            }),
        }
    }

    fn post(&mut self, load: &Load) {
        let is_large = |suspect: &&Suspect| suspect.held + suspect.unseen >= SMALL_BYTES;
        if self.peers.has_posted()
            || load.held() >= SMALL_BYTES.min(self.budget / 16)
            || load.suspects.iter().any(|suspect| is_large(&suspect))
        {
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
