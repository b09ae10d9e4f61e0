//! Test data that depends on a seed and on position, written and checked on every core.

use std::sync::Mutex;

use crate::gpu::pinned::parallel::{self, CHUNK};

const WORD: usize = size_of::<u64>();
const CACHE_LINE: usize = 64;
/// 2^64 over the golden ratio. It is odd, so its multiples do not repeat.
const STEP: u64 = 0x9E37_79B9_7F4A_7C15;

/// An endless run of bytes in which no aligned word occurs twice, so misplaced data shows.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    origin: u64,
    /// Exclusive-ored into every word.
    mask: u64,
}

/// The wrong bytes of a range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Difference {
    /// The pattern's position of the first.
    pub(super) position: usize,
    pub(super) expected: u8,
    pub(super) found: u8,
    pub(super) count: usize,
}

impl Difference {
    pub(super) fn merge(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.into_iter().chain(other).reduce(|one, other| Self {
            count: one.count + other.count,
            ..if one.position < other.position {
                one
            } else {
                other
            }
        })
    }
}

impl Pattern {
    /// Seeds start 2^48 words apart in one sequence, so two patterns share no word.
    pub fn new(seed: u16) -> Self {
        let origin = ((u64::from(seed) << 48) + 1).wrapping_mul(STEP);
        Self { origin, mask: 0 }
    }

    /// The same with every byte exclusive-ored. Different masks differ in every byte.
    pub(super) fn masked(self, byte: u8) -> Self {
        let mask = u64::from_ne_bytes([byte; WORD]);
        Self { mask, ..self }
    }

    /// Only additions, shifts and exclusive ors, which any vector unit has.
    #[inline]
    fn words_from(self, index: usize) -> impl FnMut() -> u64 {
        let mut state = self.origin.wrapping_add((index as u64).wrapping_mul(STEP));
        move || {
            // The low bits of a multiple repeat soon, so the high ones are folded in.
            let word = state ^ (state >> 29) ^ self.mask;
            state = state.wrapping_add(STEP);
            word
        }
    }

    fn byte_at(self, position: usize) -> u8 {
        self.words_from(position / WORD)().to_le_bytes()[position % WORD]
    }

    /// Fills `bytes` with the pattern from `position` on.
    pub fn write(self, position: usize, bytes: &mut [u8]) {
        parallel::for_each(bytes.chunks_mut(CHUNK).enumerate(), |(index, chunk)| {
            self.write_chunk(position + index * CHUNK, chunk);
        });
    }

    fn write_chunk(self, position: usize, bytes: &mut [u8]) {
        let (head, tail) = ragged_ends(position, bytes.len());
        let mut next_word = self.words_from(position.div_ceil(WORD));
        for line in bytes[head..tail].as_chunks_mut().0 {
            prefetch_ahead_of(line);
            for word in line.as_chunks_mut().0 {
                *word = next_word().to_le_bytes();
            }
        }
        for offset in (0..head).chain(tail..bytes.len()) {
            bytes[offset] = self.byte_at(position + offset);
        }
    }

    /// Compares `bytes` with the pattern from `position` on.
    pub fn check(self, position: usize, bytes: &[u8]) -> Option<Difference> {
        let all = Mutex::new(None);
        parallel::for_each(bytes.chunks(CHUNK).enumerate(), |(index, chunk)| {
            let position = position + index * CHUNK;
            if !self.matches(position, chunk) {
                let difference = self.describe(position, chunk);
                let mut all = all.lock().unwrap();
                *all = Difference::merge(*all, difference);
            }
        });
        all.into_inner().unwrap()
    }

    /// Has no early exit, so that the loop is vectorised.
    fn matches(self, position: usize, bytes: &[u8]) -> bool {
        let (head, tail) = ragged_ends(position, bytes.len());
        let mut next_word = self.words_from(position.div_ceil(WORD));
        let mut wrong_bits = 0;
        for line in bytes[head..tail].as_chunks().0 {
            prefetch_ahead_of(line);
            for word in line.as_chunks().0 {
                wrong_bits |= u64::from_le_bytes(*word) ^ next_word();
            }
        }
        let mut ends = (0..head).chain(tail..bytes.len());
        wrong_bits == 0 && ends.all(|offset| bytes[offset] == self.byte_at(position + offset))
    }

    #[cold]
    fn describe(self, position: usize, bytes: &[u8]) -> Option<Difference> {
        let mut wrong = (position..)
            .zip(bytes)
            .map(|(position, &found)| (position, self.byte_at(position), found))
            .filter(|(_, expected, found)| expected != found);
        let (position, expected, found) = wrong.next()?;
        let count = 1 + wrong.count();
        Some(Difference {
            position,
            expected,
            found,
            count,
        })
    }
}

/// Where whole lines of whole words begin and end, in `len` bytes that start at `position`.
fn ragged_ends(position: usize, len: usize) -> (usize, usize) {
    let head = (position.next_multiple_of(WORD) - position).min(len);
    (head, len - (len - head) % CACHE_LINE)
}

/// The processor's own prefetcher stops at each 4 KiB boundary, which costs a quarter of the rate.
#[inline]
#[allow(unsafe_code)]
fn prefetch_ahead_of(_line: &[u8; CACHE_LINE]) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it never faults, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        let ahead = _line.as_ptr().wrapping_add(crate::os::pages::SMALLEST_PAGE);
        _mm_prefetch::<_MM_HINT_T1>(ahead.cast());
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn written(pattern: Pattern, position: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        pattern.write(position, &mut bytes);
        bytes
    }

    #[test]
    fn any_wrong_byte_of_any_short_range_is_found() {
        let pattern = Pattern::new(7);
        let whole = written(pattern, 0, 200);
        for (position, len) in (0..10).flat_map(|position| {
            (0..10)
                .chain(60..80)
                .chain(125..140)
                .map(move |len| (position, len))
        }) {
            let mut bytes = written(pattern, position, len);
            assert_eq!(bytes, whole[position..][..len]);
            assert_eq!(pattern.check(position, &bytes), None);
            for offset in 0..len {
                let (expected, found) = (bytes[offset], bytes[offset] ^ 0x10);
                bytes[offset] = found;
                let planted = Difference {
                    position: position + offset,
                    expected,
                    found,
                    count: 1,
                };
                assert_eq!(pattern.check(position, &bytes), Some(planted));
                bytes[offset] = expected;
            }
        }
    }

    #[test]
    fn threads_agree_on_the_first_wrong_byte_and_the_count() {
        let pattern = Pattern::new(1);
        let mut bytes = written(pattern, 3, 4 * CHUNK + 5);
        for offset in [4 * CHUNK + 4, CHUNK + 9] {
            bytes[offset] ^= 1;
        }
        let difference = pattern.check(3, &bytes).unwrap();
        assert_eq!((difference.position, difference.count), (3 + CHUNK + 9, 2));
    }

    #[test]
    fn no_word_repeats_within_or_between_seeds() {
        let bytes: Vec<u8> = (0..51)
            .flat_map(|seed| written(Pattern::new(seed), 0, 4096))
            .collect();
        let words: HashSet<_> = bytes.chunks(WORD).collect();
        assert_eq!(words.len(), bytes.len() / WORD);
    }

    #[test]
    fn poison_differs_in_every_byte() {
        let poison = written(Pattern::new(2).masked(0x55), 0, 1000);
        assert_eq!(Pattern::new(2).check(0, &poison).unwrap().count, 1000);
    }
}
