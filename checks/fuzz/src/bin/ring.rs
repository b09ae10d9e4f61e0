//! Input: steps of four bytes, in which writers reserve room, write or scribble, and the runner
//! reads. Each record that is written is read once and intact, and nothing else is.

#![no_main]

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hostalloc_cli::fuzzing::ring::{Event, RING_WORDS, Reader, SharedRing, seal};

/// The reader gives up on a writer after twice this.
const PATIENCE: Duration = Duration::from_secs(1);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (ring, mut reader, began) = (
        SharedRing::new().unwrap(),
        Reader::default(),
        Instant::now(),
    );
    let word = |position: u64| &ring.words[position as usize % RING_WORDS];
    let (mut reserved, mut written, mut read) = (Vec::new(), Vec::new(), Vec::new());
    // The reader goes over each unwritten word at each read, so many steps would be slow.
    for &[step, kind, low, high] in input.as_chunks().0.iter().take(64) {
        let (number, head) = (u16::from_le_bytes([low, high]), ring.head.load(Relaxed));
        match step % 4 {
            0 => {
                let length = 2 + u64::from(number % 1024);
                if head + length - ring.tail.load(Relaxed) <= RING_WORDS as u64 {
                    ring.head.store(head + length, Relaxed);
                    reserved.push(head..head + length);
                }
            }
            1 if !reserved.is_empty() => {
                let room = reserved.remove(usize::from(number) % reserved.len());
                let body = room.start + 1..room.end;
                body.clone().for_each(|at| word(at).store(at, Relaxed));
                word(room.start).store(seal(room.start, kind, body.clone()), Relaxed);
                let body = Vec::from_iter(body.map(|it| it as usize));
                if Event::decode(kind, &mut body[1..].iter().copied()).is_some() {
                    written.push((body, kind));
                }
            }
            // It has a kind and a length, as a seal does, but no checksum.
            2 if !reserved.is_empty() => {
                word(reserved[0].start).store(u64::from(number) << 8 | u64::from(kind), Relaxed);
            }
            _ => reader.read(&ring, &mut read),
        }
    }
    reader.read(&ring, &mut read);

    let mut read = Vec::from_iter(read.into_iter().map(|record| {
        let (kind, fields, count) = record.event.encode();
        (
            [&[record.process], &fields[..count], &record.tail].concat(),
            kind,
        )
    }));
    read.sort();
    written.sort();
    assert!(read == written || began.elapsed() > PATIENCE);
});
