//! The facts about a refusal, and the one rule that makes it a skip or a failure.

use bytemuck::{Pod, Zeroable};

/// No machine has this much, so a larger request is a wrong length and no shortage.
const MOST_PLAUSIBLE_BYTES: u64 = 32 << 40;

/// What the allocator has counted for a test.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[repr(C)]
pub struct Counted {
    /// In use now.
    pub bytes: usize,
    /// The most in use at one time.
    pub peak: usize,
    /// The most heap and reserved bytes at one time.
    pub peak_heap: usize,
    /// The most pinned bytes at one time.
    pub peak_pinned: usize,
    /// How many blocks it allocated or resized.
    pub allocations: u64,
}

impl Counted {
    /// Together with what another copy of the library counted in the same process.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            peak: self.peak.saturating_add(other.peak),
            peak_heap: self.peak_heap.saturating_add(other.peak_heap),
            peak_pinned: self.peak_pinned.saturating_add(other.peak_pinned),
            allocations: self.allocations.saturating_add(other.allocations),
        }
    }
}

/// What had no room for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// `HOSTALLOC_LIMIT`.
    ProcessLimit,
    /// The machine or a cgroup.
    Headroom,
    /// Anything that is no shortage, such as the test's own limit.
    Other,
}

/// A request that the allocator answered with null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Null {
    /// What refused it.
    pub bound: Bound,
    /// Its size, or the growth of a resize.
    pub request_bytes: usize,
    /// The most that the process could have on an idle machine, under its limit.
    pub most_possible_bytes: Option<usize>,
    /// The test's figures at the time.
    pub counted: Counted,
}

/// How a refusal ended a test.
#[derive(Clone, Copy, Debug)]
pub enum Fate {
    /// The test returned it as its error, or wrapped the call in a macro that skips.
    Returned,
    /// The process aborted over it.
    Aborted {
        /// What the test declared that it needs.
        needs_bytes: Option<usize>,
    },
}

impl Null {
    /// What the test would have had in use.
    pub fn wanted_bytes(&self) -> usize {
        self.counted.bytes.saturating_add(self.request_bytes)
    }

    /// Whether no machine could meet the request.
    pub fn is_wrong_length(&self) -> bool {
        self.request_bytes as u64 > MOST_PLAUSIBLE_BYTES
    }

    /// A skip is something that the test asked for: by `needs`, or by passing the refusal on.
    pub fn is_skip(&self, fate: Fate) -> bool {
        self.bound != Bound::Other
            && match fate {
                Fate::Returned => !self.is_wrong_length(),
                Fate::Aborted { needs_bytes } => needs_bytes >= Some(self.wanted_bytes()),
            }
    }

    /// Whether the request might have been met if nothing else had held memory.
    pub fn might_fit_alone(&self) -> bool {
        let is_too_large = |most| self.request_bytes > most;
        self.bound != Bound::Other
            && !self.is_wrong_length()
            && !self.most_possible_bytes.is_some_and(is_too_large)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOST: usize = 1000;

    fn null(bound: Bound, bytes: usize, request_bytes: usize) -> Null {
        Null {
            bound,
            request_bytes,
            most_possible_bytes: Some(MOST),
            counted: Counted {
                bytes,
                ..Counted::default()
            },
        }
    }

    #[test]
    fn only_what_the_test_asked_for_is_a_skip() {
        use Bound::{Headroom, Other, ProcessLimit};
        let aborted = |needs_bytes| Fate::Aborted { needs_bytes };
        let plausible = MOST_PLAUSIBLE_BYTES as usize;
        let cases = [
            (Headroom, 0, MOST + 1, aborted(None), false),
            (Other, 0, MOST + 1, aborted(Some(usize::MAX)), false),
            (Other, 0, 1, Fate::Returned, false),
            (ProcessLimit, 600, 1200, aborted(None), false),
            (Headroom, 100, 200, aborted(Some(300)), true),
            (Headroom, 100, 201, aborted(Some(300)), false),
            (ProcessLimit, 100, 1, Fate::Returned, true),
            (Headroom, 0, plausible, Fate::Returned, true),
            (Headroom, 0, plausible + 1, Fate::Returned, false),
            (Headroom, 0, plausible + 1, aborted(Some(usize::MAX)), true),
        ];
        for (row, (bound, bytes, request, fate, is_skip)) in cases.into_iter().enumerate() {
            assert_eq!(
                null(bound, bytes, request).is_skip(fate),
                is_skip,
                "row {row}"
            );
        }
    }

    #[test]
    fn a_request_larger_than_the_machine_is_no_collision() {
        assert!(null(Bound::Headroom, 0, MOST).might_fit_alone());
        assert!(null(Bound::ProcessLimit, 0, MOST).might_fit_alone());
        assert!(!null(Bound::Headroom, 0, MOST + 1).might_fit_alone());
        assert!(!null(Bound::Other, 0, 1).might_fit_alone());
    }
}
