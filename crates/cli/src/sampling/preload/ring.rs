//! The writer's side of the ring.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::events::{Event, RING_WORDS, Ring, seal};
use crate::system;

const CAPACITY: u64 = RING_WORDS as u64;
/// Each takes a millisecond. A runner that makes no room in this time is taken to be gone.
pub const MOST_WAITS: usize = 5000;

/// False once the ring is closed.
pub fn push(ring: &Ring, process: u32, event: Event, tail: &[u8]) -> bool {
    let (kind, fields, count) = event.encode();
    let Some(position) = reserve(ring, (2 + count + tail.len().div_ceil(8)) as u64) else {
        return false;
    };
    let (whole, rest) = tail.as_chunks();
    let padded = rest.iter().rfold(0, |word, &it| word << 8 | u64::from(it));
    let body = core::iter::once(process.into())
        .chain(fields.iter().take(count).map(|&field| field as u64))
        .chain(whole.iter().map(|&word| u64::from_le_bytes(word)))
        .chain((!rest.is_empty()).then_some(padded));
    let slot = |position: u64| &ring.words[(position % CAPACITY) as usize];
    let mut at = position;
    let written = body.inspect(|&word| {
        at += 1;
        slot(at).store(word, Relaxed);
    });
    slot(position).store(seal(position, kind, written), Release);
    if ring.is_dozing.load(Relaxed) != 0 && ring.is_dozing.swap(0, Relaxed) != 0 {
        call_reader(ring);
    }
    true
}

fn reserve(ring: &Ring, len: u64) -> Option<u64> {
    let (mut waits, mut tail_waited_on) = (0, 0);
    while ring.is_closed.load(Relaxed) == 0 {
        let answers = ring.answers.load(Acquire);
        let (tail, head) = (ring.tail.load(Acquire), ring.head.load(Relaxed));
        let used = head.wrapping_sub(tail);
        if used <= CAPACITY - len {
            let moved = ring
                .head
                .compare_exchange(head, head + len, AcqRel, Relaxed);
            if moved.is_err() {
                continue;
            }
            if used < CAPACITY / 2 && used + len >= CAPACITY / 2 {
                call_reader(ring);
            }
            return Some(head);
        }
        if core::mem::replace(&mut tail_waited_on, tail) != tail {
            waits = 0;
        }
        if waits == MOST_WAITS {
            ring.is_closed.store(1, Relaxed);
        }
        call_reader(ring);
        waits += usize::from(system::wait(&ring.answers, answers));
    }
    None
}

fn call_reader(ring: &Ring) {
    ring.calls.fetch_add(1, Release);
    system::wake(&ring.calls);
}
