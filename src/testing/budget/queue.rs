//! The queue as one process sees it: its own claims from memory, the others' from the lock file.
//!
//! Without a lock file the second part is empty, and the process's tests still take turns.

use std::io;
use std::ops::Range;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use once_cell::race::OnceBox;

use super::claim::{Claim, Entry, Holder, Place, Roster};
use super::labels::{Label, Terms};
use super::lock_file::LockFile;
use crate::os::WarnOnce;

const EVERYWHERE: Range<Place> = Claim::FIRST_PLACE..i64::MAX as Place;

/// The queue of one process, shared by its threads.
pub(super) struct SharedQueue {
    pid: u32,
    queue: Mutex<Queue>,
    claim_left: Condvar,
    /// Set only in a forked child, whose inherited queue holds its parent's claims and may be
    /// locked by a thread that no longer exists.
    after_fork: OnceBox<SharedQueue>,
}

impl SharedQueue {
    pub fn of_this_process() -> &'static Self {
        static FIRST: OnceBox<SharedQueue> = OnceBox::new();
        let pid = std::process::id();
        let mut link = &FIRST;
        loop {
            let shared = link.get_or_init(|| {
                Box::new(Self {
                    pid,
                    queue: Mutex::default(),
                    claim_left: Condvar::new(),
                    after_fork: OnceBox::new(),
                })
            });
            if shared.pid == pid && shared.after_fork.get().is_none() {
                return shared;
            }
            link = &shared.after_fork;
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sleeps until a claim of this process leaves, or for `timeout`.
    pub fn wait<'a>(
        &self,
        queue: MutexGuard<'a, Queue>,
        timeout: Duration,
    ) -> MutexGuard<'a, Queue> {
        let woken = self.claim_left.wait_timeout(queue, timeout);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }

    pub fn leave(&self, place: Place) {
        // A forked child has a copy of the share, but the claim stays its parent's.
        if self.pid == std::process::id() {
            self.lock().leave(place);
            self.claim_left.notify_all();
        }
    }
}

#[derive(Default)]
pub(super) struct Queue {
    own: Vec<(Claim, Label)>,
    /// Open only while there are own claims, so a file that was deleted is made afresh. This is
    /// the process's only descriptor of it: closing any other would drop the locks.
    file: Option<LockFile>,
}

impl Queue {
    /// Keeps other processes from joining until [`Self::exit`]. False if one is joining just now.
    pub fn try_enter(&mut self) -> bool {
        if self.own.is_empty() {
            self.file = LockFile::open().unwrap_or_else(|error| give_up_file(&error));
        }
        self.with_file(LockFile::try_lock_entrance) != Some(false)
    }

    /// Puts a waiting claim behind `everyone`, as seen since entering.
    pub fn add(&mut self, everyone: &[Entry], name: &str, bytes: usize, terms: Terms) -> Place {
        let place = Claim::place_behind(everyone.iter().map(|entry| entry.claim));
        let claim = Claim {
            place,
            bytes,
            holding: false,
            pid: std::process::id(),
        };
        let label = Label::new(place, name, terms);
        let others = everyone.iter().filter_map(|entry| entry.label.clone());
        let labels: Vec<Label> = others.chain([label.clone()]).collect();
        self.own.push((claim, label));
        self.with_file(|file| {
            // Labels are a courtesy: the budget works on a full disk too.
            let _ = file.write_labels(&labels);
            file.put(claim)
        });
        place
    }

    pub fn exit(&mut self) {
        self.with_file(LockFile::unlock_entrance);
    }

    pub fn start_holding(&mut self, place: Place) {
        if let Some((claim, _)) = self.own.iter_mut().find(|(own, _)| own.place == place) {
            claim.holding = true;
            let claim = *claim;
            self.with_file(|file| file.put(claim));
        }
    }

    fn leave(&mut self, place: Place) {
        if let Some(index) = self.own.iter().position(|(own, _)| own.place == place) {
            let (claim, _) = self.own.remove(index);
            self.with_file(|file| file.remove(claim));
        }
        if self.own.is_empty() {
            self.file = None;
        }
    }

    pub fn own_bytes_ahead(&self, place: Place) -> usize {
        let ahead = self.own_claims().filter(|claim| claim.place < place);
        ahead.fold(0, |sum, claim| sum.saturating_add(claim.bytes))
    }

    /// The bytes still waited for ahead of `place`, if all claims ahead fit in `room`.
    ///
    /// It stops at the first claim too many, so a long queue costs each waiter little.
    pub fn waiting_ahead_within(
        &mut self,
        place: Place,
        mut room: usize,
        passes_over: impl Fn(Claim) -> bool,
    ) -> Option<usize> {
        let mut waiting = 0;
        let mut fits = |claim: Claim| {
            if passes_over(claim) {
                return true;
            }
            let Some(left) = room.checked_sub(claim.bytes) else {
                return false;
            };
            room = left;
            waiting += if claim.holding { 0 } else { claim.bytes };
            true
        };
        let mut all_fit = self
            .own_claims()
            .filter(|own| own.place < place)
            .all(&mut fits);
        if all_fit {
            let visit = |file: &LockFile| file.all_claims(Claim::FIRST_PLACE..place, &mut fits);
            all_fit = self.with_file(visit).unwrap_or(true);
        }
        all_fit.then_some(waiting)
    }

    pub fn is_held_here(&self) -> bool {
        self.own_claims().any(|claim| claim.holding)
    }

    pub fn is_held_elsewhere(&mut self) -> bool {
        self.with_file(|file| file.all_claims(EVERYWHERE, |claim| !claim.holding)) == Some(false)
    }

    /// Whom the claim at `place` may be waiting for: the holders, then the waiters ahead of it.
    pub fn others(&mut self, place: Option<Place>) -> Roster {
        let mut others = self.everyone();
        others.retain(|other| other.claim.holding || Some(other.claim.place) < place);
        others.sort_by_key(|other| !other.claim.holding);
        Roster(others.iter().map(Entry::describe).collect())
    }

    /// Everyone in the queue. An unusable lock file is an error here, and not a warning.
    pub fn inspect(&mut self) -> io::Result<Vec<Holder>> {
        if self.own.is_empty() {
            self.file = LockFile::open()?;
        }
        Ok(self.everyone().iter().map(Entry::describe).collect())
    }

    /// In order of arrival.
    pub fn everyone(&mut self) -> Vec<Entry> {
        let claims = self.claims_elsewhere();
        let file = self.file.as_ref().filter(|_| !claims.is_empty());
        let labels = file.and_then(|file| file.read_labels().ok());
        let elsewhere = claims.into_iter().map(|claim| {
            let mut labels = labels.iter().flatten();
            let label = labels.find(|label| label.place == claim.place).cloned();
            Entry { claim, label }
        });
        let own = self.own.iter().map(|(claim, label)| Entry {
            claim: *claim,
            label: Some(label.clone()),
        });
        let mut everyone: Vec<Entry> = elsewhere.chain(own).collect();
        everyone.sort_by_key(|entry| entry.claim.place);
        everyone
    }

    fn own_claims(&self) -> impl Iterator<Item = Claim> {
        self.own.iter().map(|(claim, _)| *claim)
    }

    fn claims_elsewhere(&mut self) -> Vec<Claim> {
        let mut claims = Vec::new();
        self.with_file(|file| {
            file.all_claims(EVERYWHERE, |claim| {
                claims.push(claim);
                true
            })
        });
        claims
    }

    /// Runs `operation` if there is a lock file, and carries on without one if it fails.
    fn with_file<T>(&mut self, operation: impl FnOnce(&LockFile) -> io::Result<T>) -> Option<T> {
        self.file.take_if(|file| !file.is_still_open());
        let result = operation(self.file.as_ref()?);
        result
            .map_err(|error| self.file = give_up_file(&error))
            .ok()
    }
}

#[cold]
fn give_up_file(error: &io::Error) -> Option<LockFile> {
    static WARNING: WarnOnce = WarnOnce::new();
    WARNING.say(format_args!(
        "cannot share a budget through {:?} (HOSTALLOC_SHARED_DIR): {error}; \
         only this process's tests will take turns",
        super::folder(),
    ));
    None
}
