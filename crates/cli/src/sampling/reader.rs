//! The runner's side of the ring.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::ops::{Deref, Range};
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};
use std::{io, mem};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use super::events::{Event, RING_WORDS, Ring, seal};
use super::library;

/// A writer that has not finished its record in this time was killed, or is stopped.
const LONGEST_WRITE: Duration = Duration::from_secs(2);

/// A ring in a file that has no name and needs no disk.
pub struct SharedRing {
    ring: NonNull<Ring>,
    file: File,
}

// SAFETY: it gives out only `&Ring`, which is all atomics, and any thread may unmap it.
unsafe impl Send for SharedRing {}
// SAFETY: as above.
unsafe impl Sync for SharedRing {}

impl SharedRing {
    pub fn new() -> io::Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create("hostalloc-samples", flags)?);
        file.set_len(size_of::<Ring>() as u64)?;
        // A test that cut it short would kill this process at its next read.
        fcntl_add_seals(&file, SealFlags::SHRINK)?;
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED);
        let (bytes, descriptor) = (size_of::<Ring>(), file.as_raw_fd());
        // SAFETY: a new mapping, at an address that the system picks.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, kind, descriptor, 0) };
        let ring = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        let ring = ring.ok_or_else(io::Error::last_os_error)?;
        let shared = Self { ring, file };
        shared.token.store(RandomState::new().hash_one(0), Relaxed);
        Ok(shared)
    }

    /// What leads a process to it.
    pub fn address(&self) -> io::Result<String> {
        let path = library::path_of(&self.file)?;
        Ok(format!("{}:{}", self.token.load(Relaxed), path.display()))
    }

    /// Sleeps unless there has been a call since `calls` was read.
    pub fn wait(&self, calls: u32, longest: Duration) {
        futex(&self.calls, libc::FUTEX_WAIT, calls, longest);
    }

    pub fn close(&self) {
        self.is_closed.store(1, Release);
        raise(&self.calls);
    }
}

fn raise(word: &AtomicU32) {
    word.fetch_add(1, Release);
    futex(word, libc::FUTEX_WAKE, i32::MAX as u32, Duration::ZERO);
}

fn futex(word: &AtomicU32, operation: i32, value: u32, timeout: Duration) {
    // SAFETY: zeros are a valid `timespec`, and the call only reads it and the word.
    unsafe {
        let mut limit: libc::timespec = mem::zeroed();
        limit.tv_nsec = timeout.subsec_nanos() as _;
        libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, &limit);
    }
}

impl Deref for SharedRing {
    type Target = Ring;

    fn deref(&self) -> &Ring {
        // SAFETY: it is mapped until `self` is dropped, and any bytes are a valid `Ring`.
        unsafe { self.ring.as_ref() }
    }
}

impl Drop for SharedRing {
    fn drop(&mut self) {
        // SAFETY: `new` mapped it, and every borrow of it has ended.
        unsafe { libc::munmap(self.ring.as_ptr().cast(), size_of::<Ring>()) };
    }
}

pub struct Record {
    pub process: usize,
    pub event: Event,
    pub tail: Vec<usize>,
}

impl Record {
    /// The tail as the bytes of a path, a name or a label.
    pub fn text(&self) -> Vec<u8> {
        let mut bytes = Vec::from_iter(self.tail.iter().flat_map(|word| word.to_le_bytes()));
        while bytes.pop_if(|byte| *byte == 0).is_some() {}
        bytes
    }
}

/// Reads records in an order that keeps each after all that it depends on.
#[derive(Default)]
pub struct Reader {
    position: u64,
    /// Room that was reserved but not yet written, and when that was first seen.
    holes: Vec<(Range<u64>, Instant)>,
    body: Vec<u64>,
}

impl Reader {
    pub fn read(&mut self, ring: &Ring, records: &mut Vec<Record>) {
        let head = ring.head.load(Acquire);
        if !(self.position..=self.position + RING_WORDS as u64).contains(&head) {
            // A test has written over it. Writers that wait for room must not wait for ever.
            ring.is_closed.store(1, Release);
            raise(&ring.answers);
            return;
        }
        if head == self.position && self.holes.is_empty() {
            return;
        }
        let (now, fresh) = (Instant::now(), self.position..head);
        for (range, since) in mem::take(&mut self.holes).into_iter().chain([(fresh, now)]) {
            let mut position = range.start;
            while position < range.end {
                match self.record_at(ring, position..range.end) {
                    Some(record) => {
                        records.push(record);
                        position += 1 + self.body.len() as u64;
                    }
                    None => {
                        self.note_hole(position, since);
                        position += 1;
                    }
                }
            }
        }
        self.holes.retain(|&(_, since)| now - since < LONGEST_WRITE);
        self.position = head;
        let tail = self.holes.first().map_or(head, |(hole, _)| hole.start);
        ring.tail.store(tail, Release);
        raise(&ring.answers);
    }

    fn note_hole(&mut self, position: u64, since: Instant) {
        match self.holes.last_mut() {
            Some((hole, seen)) if hole.end == position && *seen == since => hole.end += 1,
            _ => self.holes.push((position..position + 1, since)),
        }
    }

    fn record_at(&mut self, ring: &Ring, within: Range<u64>) -> Option<Record> {
        let word = |position: u64| &ring.words[position as usize % RING_WORDS];
        let found = word(within.start).load(Acquire);
        let (kind, end) = (found as u8, within.start + (found >> 8 & 0xfff));
        (end <= within.end).then_some(())?;
        let body = (within.start + 1..end).map(|position| word(position).load(Relaxed));
        self.body.clear();
        self.body.extend(body);
        (seal(within.start, kind, self.body.iter().copied()) == found).then_some(())?;
        let mut words = self.body.iter().map(|&word| word as usize);
        Some(Record {
            process: words.next()?,
            event: Event::decode(kind, &mut words)?,
            tail: words.collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reserves room for an `Ended`, and returns what writes it.
    fn reserve(ring: &Ring, owner: u64) -> impl FnOnce() {
        let position = ring.head.fetch_add(3, Relaxed);
        move || {
            let (kind, body) = (Event::Ended { owner: 0 }.encode().0, [1, owner]);
            let words = [seal(position, kind, body.into_iter()), body[0], body[1]];
            for (at, word) in (position as usize..).zip(words) {
                ring.words[at % RING_WORDS].store(word, Release);
            }
        }
    }

    fn owners(reader: &mut Reader, ring: &Ring) -> Vec<usize> {
        let mut records = Vec::new();
        reader.read(ring, &mut records);
        Vec::from_iter(records.iter().map(|record| match record.event {
            Event::Ended { owner } => owner,
            _ => panic!("no other kind was written"),
        }))
    }

    #[test]
    fn a_slow_writer_holds_up_no_one_and_is_not_lost() {
        let (ring, mut reader) = (SharedRing::new().unwrap(), Reader::default());
        // What is left from an earlier lap must not pass for the missing record.
        for _ in 0..RING_WORDS {
            reserve(&ring, 9)();
            assert_eq!(owners(&mut reader, &ring), [9]);
        }
        let finish = reserve(&ring, 1);
        reserve(&ring, 2)();
        assert_eq!(owners(&mut reader, &ring), [2]);
        assert_eq!(ring.head.load(Relaxed) - ring.tail.load(Relaxed), 6);
        finish();
        reserve(&ring, 3)();
        assert_eq!(owners(&mut reader, &ring), [1, 3]);
        assert_eq!(ring.head.load(Relaxed), ring.tail.load(Relaxed));
    }

    #[test]
    fn the_room_of_a_killed_writer_is_given_back() {
        let (ring, mut reader) = (SharedRing::new().unwrap(), Reader::default());
        drop(reserve(&ring, 1));
        assert!(owners(&mut reader, &ring).is_empty());
        reader.holes[0].1 -= LONGEST_WRITE;
        assert!(owners(&mut reader, &ring).is_empty());
        assert_eq!(ring.tail.load(Relaxed), 3);
    }

    #[test]
    fn scribbles_are_no_records() {
        let (ring, mut random) = (SharedRing::new().unwrap(), fastrand::Rng::with_seed(1));
        for word in &ring.words {
            word.store(random.u64(..) & !0xff000, Relaxed);
        }
        ring.head.store(RING_WORDS as u64, Relaxed);
        assert!(owners(&mut Reader::default(), &ring).is_empty());
        assert_eq!(ring.is_closed.load(Relaxed), 0);

        ring.head.store(u64::MAX, Relaxed);
        assert!(owners(&mut Reader::default(), &ring).is_empty());
        assert_eq!(ring.is_closed.load(Relaxed), 1);
    }
}
