//! Which test to stop, if any, when tests together run short of memory.

use serde::{Deserialize, Serialize};

use super::margins;

/// A running test. Of two, the greater is stopped first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Suspect {
    /// It took more than it declared, or declared nothing.
    pub is_past_its_needs: bool,
    pub is_growing: bool,
    pub beyond_share: usize,
    pub held: usize,
    /// What has gone as it ran, and goes on going, that no process shows.
    #[serde(default)]
    pub unseen: usize,
    pub token: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortage {
    Budget { excess: usize },
    Free { free: usize, margin: usize },
}

impl Shortage {
    fn is_relieved_by(self, suspect: &Suspect) -> bool {
        match self {
            Self::Budget { excess } => suspect.held >= excess,
            // A test that is not growing did not take the memory that has just gone. Where the
            // margin was gone before it started, it runs on until the kernel is about to act.
            Self::Free { free, margin } => {
                let is_desperate = free < margins::desperate(margin) && suspect.held > free;
                suspect.is_growing && (free + suspect.held >= margin || is_desperate)
            }
        }
    }

    pub fn culprit(self, suspects: &[Suspect]) -> Option<Suspect> {
        let relieving = suspects
            .iter()
            .filter(|suspect| self.is_relieved_by(suspect));
        match self {
            // Only tests count toward the budget, so stopping enough of them always serves.
            Self::Budget { .. } => {
                (relieving.max()).or(suspects.iter().max_by_key(|suspect| suspect.held))
            }
            Self::Free { .. } => relieving.max().or_else(|| {
                let likely = suspects.iter().filter(|it| self.points_to_unseen(it));
                likely.max_by_key(|it| it.unseen)
            }),
        }
        .copied()
    }

    /// Whether it is blamed for memory that no process shows.
    pub fn points_to_unseen(self, suspect: &Suspect) -> bool {
        matches!(self, Self::Free { free, margin } if free < margins::for_unseen(margin))
            && suspect.unseen >= margins::LEAST_UNSEEN
            && !self.is_relieved_by(suspect)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn suspect(held: usize, is_growing: bool) -> Suspect {
        Suspect {
            is_past_its_needs: true,
            is_growing,
            beyond_share: held,
            held,
            unseen: 0,
            token: 0,
        }
    }

    fn stopped(shortage: Shortage, suspects: &[Suspect]) -> Option<usize> {
        shortage.culprit(suspects).map(|suspect| suspect.held)
    }

    #[test]
    fn the_test_that_grows_is_stopped_before_a_larger_one_at_rest() {
        let suspects = [suspect(900, false), suspect(200, true), suspect(5, true)];
        assert_eq!(
            stopped(Shortage::Budget { excess: 10 }, &suspects),
            Some(200)
        );
        assert_eq!(
            stopped(Shortage::Budget { excess: 300 }, &suspects),
            Some(900)
        );
        assert_eq!(
            stopped(Shortage::Budget { excess: 950 }, &suspects),
            Some(900)
        );
    }

    #[test]
    fn a_test_within_its_needs_is_stopped_last() {
        let declared = Suspect {
            is_past_its_needs: false,
            ..suspect(900, true)
        };
        let suspects = [declared, suspect(200, false)];
        assert_eq!(
            stopped(Shortage::Budget { excess: 10 }, &suspects),
            Some(200)
        );
    }

    #[test]
    fn memory_that_no_process_shows_is_blamed_last_and_late() {
        const MIB: usize = 1 << 20;
        let short = |free| Shortage::Free {
            free: free * MIB,
            margin: 64 * MIB,
        };
        let beside = |held, unseen| Suspect {
            unseen: unseen * MIB,
            ..suspect(held, false)
        };
        let suspects = [beside(1, 3), beside(2, 90), beside(3, 20)];
        assert_eq!(stopped(short(33), &suspects), None);
        assert_eq!(stopped(short(31), &suspects), Some(2));
        assert_eq!(stopped(short(31), &suspects[..1]), None);
        let seen = suspect(40 * MIB, true);
        assert_eq!(stopped(short(31), &[suspects[1], seen]), Some(40 * MIB));
    }

    #[test]
    fn no_test_is_stopped_for_memory_that_another_program_took() {
        let short = |free| Shortage::Free { free, margin: 100 };
        assert_eq!(stopped(short(50), &[suspect(900, false)]), None);
        assert_eq!(stopped(short(50), &[suspect(20, true)]), None);
        assert_eq!(stopped(short(50), &[suspect(60, true)]), Some(60));
        assert_eq!(stopped(short(10), &[suspect(20, true)]), Some(20));
    }
}
