//! Finds the moment at which a set of samples held the most, and what held it.
//!
//! How much of a large block was ever touched is known only when it goes, so the highest moment is
//! known only afterwards. This keeps the few moments that could still turn out to be it, and the
//! freed samples that were live at any of them. Nothing is copied as the peak rises.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::stacks::Stack;

const MOST_CANDIDATES: usize = 16;

/// A count of events. The second number tells apart the pieces of one mapping.
pub type Time = (u64, usize);

/// What one sample adds to a figure.
#[derive(Clone)]
pub struct Share {
    pub born: Time,
    pub bytes: usize,
    /// Its bytes are known only when it goes.
    pub is_open: bool,
    pub stack: Arc<Stack>,
    /// The helper that took it while several owners ran, or zero.
    pub helper: usize,
}

/// Just before a sample went.
#[derive(Clone, Copy)]
struct Candidate {
    time: Time,
    /// Without the samples that are still open.
    bytes: usize,
}

#[derive(Default)]
pub struct Peak {
    /// The live bytes, without the open samples.
    known: usize,
    open: BTreeSet<Time>,
    /// Each is lower than the one before, but has more open samples still to be added.
    candidates: Vec<Candidate>,
    /// With the time at which each went.
    gone: Vec<(Share, Time)>,
    gone_after_purge: usize,
}

impl Peak {
    pub fn add(&mut self, bytes: usize) {
        self.known += bytes;
    }

    pub fn add_open(&mut self, born: Time) {
        self.open.insert(born);
    }

    pub fn remove(&mut self, share: Share, now: Time) {
        let bytes = self.known;
        self.candidates.push(Candidate { time: now, bytes });
        if share.is_open {
            self.open.remove(&share.born);
            raise(&mut self.candidates, &share);
        } else {
            self.known -= share.bytes;
        }
        self.drop_hopeless();
        if is_live_at_any(&self.candidates, share.born, now) {
            self.gone.push((share, now));
        }
        if self.gone.len() > 2 * self.gone_after_purge + 64 {
            self.gone
                .retain(|(share, died)| is_live_at_any(&self.candidates, share.born, *died));
            self.gone_after_purge = self.gone.len();
        }
    }

    /// An open sample adds to every candidate after its birth. So a candidate can never overtake a
    /// later one, and can overtake an earlier one only if an open sample was born between them.
    fn drop_hopeless(&mut self) {
        let mut kept: usize = 0;
        for index in 0..self.candidates.len() {
            let next = self.candidates[index];
            while kept > 0 && self.candidates[kept - 1].bytes <= next.bytes {
                kept -= 1;
            }
            let can_overtake = |earlier: usize| {
                let first_open = self.open.range(self.candidates[earlier].time..).next();
                first_open.is_some_and(|&born| born <= next.time)
            };
            if kept.checked_sub(1).is_none_or(can_overtake) {
                self.candidates[kept] = next;
                kept += 1;
            }
        }
        self.candidates.truncate(kept);
        if kept > MOST_CANDIDATES {
            let lead = |&at: &usize| self.candidates[at].bytes - self.candidates[at + 1].bytes;
            let closest = (0..kept - 1).min_by_key(lead);
            self.candidates.remove(closest.unwrap_or(0));
        }
    }

    /// What held the peak, given the samples that are `live` now.
    pub fn shares(&self, live: &[Share], now: Time) -> Vec<Share> {
        let mut candidates = self.candidates.clone();
        let bytes = self.known;
        candidates.push(Candidate { time: now, bytes });
        for share in live.iter().filter(|share| share.is_open) {
            raise(&mut candidates, share);
        }
        let highest = candidates.iter().max_by_key(|it| it.bytes);
        let time = highest.map_or(now, |it| it.time);
        let gone = self.gone.iter().filter(|(_, died)| time <= *died);
        let all = live.iter().chain(gone.map(|(share, _)| share));
        Vec::from_iter(all.filter(|share| share.born <= time).cloned())
    }
}

fn raise(candidates: &mut [Candidate], share: &Share) {
    for candidate in candidates.iter_mut().filter(|it| it.time >= share.born) {
        candidate.bytes += share.bytes;
    }
}

fn is_live_at_any(candidates: &[Candidate], born: Time, died: Time) -> bool {
    candidates.iter().any(|it| (born..=died).contains(&it.time))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A model that is told every sample's bytes at once must find the same peak.
    #[test]
    fn sizes_that_come_late_give_the_same_peak() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut peak, mut live, mut highest) = (Peak::default(), Vec::<Share>::new(), 0);
            for step in 1..400 {
                let now = (step, 0);
                if live.len() < 12 && random.bool() {
                    let is_open = random.bool();
                    let bytes = [0, 1, 1000][random.usize(..3)] * random.usize(..100);
                    match is_open {
                        true => peak.add_open(now),
                        false => peak.add(bytes),
                    }
                    let (born, stack, helper) = (now, Arc::default(), 0);
                    live.push(Share {
                        born,
                        bytes,
                        is_open,
                        stack,
                        helper,
                    });
                } else if !live.is_empty() {
                    peak.remove(live.swap_remove(random.usize(..live.len())), now);
                }
                highest = highest.max(live.iter().map(|it| it.bytes).sum());
            }
            let shares = peak.shares(&live, (400, 0));
            let found: usize = shares.iter().map(|it| it.bytes).sum();
            assert_eq!(found, highest, "seed {seed}");
            assert!(peak.gone.len() < 150);
        }
    }
}
