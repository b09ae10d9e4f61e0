//! A peak that came and went between two looks.
//!
//! The kernel keeps each process's highest resident size, but that counts mapped files too. Page
//! faults tell the two apart: a new page of a process's own takes one fault, while one fault in a
//! file maps many pages.

use crate::system::Exit;

/// A smaller gap between the kernel's peak and ours may be only code that no look counted.
const UNSEEN_CODE: usize = 8 << 20;

/// The tree at one look.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    /// Of its largest process.
    pub resident: usize,
    /// What that process held.
    pub held: usize,
    /// A page for each page fault in the tree so far.
    pub faulted: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Spikes {
    last: Moment,
    /// The start of the time between two looks in which a process could have grown the largest,
    /// and the faults in that time.
    busiest: (Moment, usize),
    pub most_resident: usize,
}

impl Spikes {
    pub fn note(&mut self, now: Moment) {
        let faulted = now.faulted.saturating_sub(self.last.faulted);
        if self.last.resident + faulted > self.busiest.0.resident + self.busiest.1 {
            self.busiest = (self.last, faulted);
        }
        self.last = now;
    }

    /// What was held at the spike, if the faults between two looks match its rise page for page.
    pub fn judge(mut self, exit: &Exit) -> Option<usize> {
        let highest = exit.peak_resident_bytes;
        if highest <= self.most_resident + UNSEEN_CODE {
            return None;
        }
        self.note(Moment {
            faulted: exit.faulted_bytes,
            ..Moment::default()
        });
        let (before, faulted) = self.busiest;
        // It was the largest process that rose, or else a new one.
        let rises = [before, Moment::default()].map(|from| {
            let rise = highest.saturating_sub(from.resident);
            // With more faults than the rise needs, it may have been a file all the same.
            let is_matched = faulted + UNSEEN_CODE >= rise && faulted <= rise + rise / 32;
            is_matched.then(|| from.held + rise.min(faulted))
        });
        match rises {
            [_, new @ Some(_)] if before.resident > UNSEEN_CODE => new,
            [largest, _] => largest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// Each look is the resident size and the faults so far. Of the former, 2 MiB is code.
    fn judge(looks: &[(usize, usize)], highest: usize, faulted: usize) -> Option<usize> {
        let mut spikes = Spikes::default();
        for &(resident, faulted) in looks {
            spikes.most_resident = spikes.most_resident.max(resident * MIB);
            spikes.note(Moment {
                resident: resident * MIB,
                held: (resident - 2) * MIB,
                faulted: faulted * MIB,
            });
        }
        spikes.judge(&Exit {
            pid: 1,
            status: Default::default(),
            peak_resident_bytes: highest * MIB,
            faulted_bytes: faulted * MIB,
        })
    }

    #[test]
    fn a_rise_counts_when_the_faults_of_that_moment_match_it() {
        let accounted = Some(101 * MIB);
        assert_eq!(judge(&[(3, 1)], 103, 101), accounted);
        assert_eq!(judge(&[(3, 60), (3, 120), (53, 170)], 103, 220), accounted);
        assert_eq!(judge(&[(3, 1), (103, 101)], 103, 101), None);
    }

    #[test]
    fn faults_at_another_time_do_not_make_a_file_count() {
        assert_eq!(judge(&[(3, 20), (3, 40), (3, 60)], 51, 63), None);
    }

    #[test]
    fn more_faults_than_the_rise_needs_prove_nothing() {
        assert_eq!(judge(&[(3, 1)], 51, 64), None);
    }
}
