//! Taking a sample, and reporting how much of it was ever touched.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::events::{Event, SMALLEST_MEASURED, UNMEASURED};
use crate::process::Process;
use crate::thread::Thread;
use crate::{stack, startup, system};

/// A larger block may be untouched, and must not thin out the samples of what is real.
const MOST_LEVEL_KIB: usize = 4 << 10;

/// What this process remembers of a sample.
#[derive(Clone, Copy)]
pub struct Sample {
    pub number: usize,
    pub bytes: usize,
    /// What it added to its account's level.
    level_kib: usize,
    account: u8,
    /// It stands for no block but itself.
    pub is_exact: bool,
}

impl Sample {
    pub fn store(self, words: &[AtomicUsize; 2]) {
        let rest = self.level_kib << 9 | usize::from(self.account) << 1 | self.is_exact as usize;
        words[0].store(self.number << 22 | rest, Relaxed);
        words[1].store(self.bytes, Relaxed);
    }

    pub fn load(words: &[AtomicUsize; 2]) -> Self {
        let word = words[0].load(Relaxed);
        Self {
            number: word >> 22,
            bytes: words[1].load(Relaxed),
            level_kib: word >> 9 & 0x1fff,
            account: (word >> 1) as u8,
            is_exact: word & 1 != 0,
        }
    }

    /// Another sample for the upper part of a mapping.
    pub fn split_off(self, process: &Process) -> Self {
        let number = process.new_sample();
        process.last_large_sample.fetch_max(number, Relaxed);
        Self {
            number,
            level_kib: 0,
            ..self
        }
    }

    pub fn leave_level(self, process: &Process) {
        let level = process.level(self.account);
        level.fetch_sub(self.level_kib << 10, Relaxed);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Block,
    Mapping,
}

/// Counts a new block that did not pass the countdown.
#[inline(never)]
pub fn consider(address: usize, bytes: usize, kind: Kind) {
    let thread = Thread::get();
    match startup::sampling() {
        Ok(process) if address != 0 => {
            if let Some(weight) = thread.weigh(process, bytes) {
                take(process, address, bytes, weight, kind);
            }
        }
        Err(startup::Idle::ForGood) => thread.pass_all(),
        _ => {}
    }
}

#[inline(never)]
pub fn take(process: &Process, address: usize, bytes: usize, weight: usize, kind: Kind) {
    let thread = Thread::get();
    // A signal handler has interrupted this thread's last sample.
    if thread.is_sampling.replace(true) {
        return;
    }
    let (previous_address, previous) = thread.previous.get();
    let elder = process.blocks.get(previous_address);
    let elder = elder.map_or(0, |it| if it.number == previous { previous } else { 0 });
    let sample = Sample {
        number: process.new_sample(),
        bytes,
        level_kib: (weight >> 10).min(MOST_LEVEL_KIB),
        account: thread.account(process) as u8,
        is_exact: weight == bytes,
    };
    // The block in hand may be gone in a moment, and must not look like a climb.
    thread.sampled(process, elder != 0 || kind == Kind::Mapping);
    process.with_scratch(|scratch| {
        let Some(frames) = stack::capture(process, scratch, kind) else {
            return;
        };
        let is_remembered = match kind {
            Kind::Block => process.blocks.insert(address, sample),
            Kind::Mapping => process.mappings.insert(address, sample),
        };
        if !is_remembered {
            return;
        }
        let level = process.level(sample.account);
        level.fetch_add(sample.level_kib << 10, Relaxed);
        if bytes >= SMALLEST_MEASURED || kind == Kind::Mapping {
            process.last_large_sample.fetch_max(sample.number, Relaxed);
        }
        let event = Event::Took {
            sample: sample.number,
            address,
            bytes,
            weight,
            owner: thread.owner.get(),
            helper: thread.helper.get(),
            elder,
            is_mapping: (kind == Kind::Mapping).into(),
        };
        process.tell_with(event, frames);
    });
    thread.previous.set((address, sample.number));
    thread.is_sampling.set(false);
}

pub fn touched(process: &Process, address: usize, bytes: usize) -> usize {
    let measure = |states: &mut [u8]| system::touched(address, bytes, states);
    let touched = process.with_scratch(|scratch| measure(&mut scratch.bytes));
    touched.unwrap_or(UNMEASURED)
}

/// Measures what is left of the samples after the one numbered `since`.
pub fn measure_live(process: &Process, since: usize) {
    if process.last_large_sample.load(Relaxed) <= since {
        return;
    }
    let measure = |address, sample: Sample| {
        if sample.number > since {
            let touched = touched(process, address, sample.bytes);
            let sample = sample.number;
            process.tell(Event::Measured { sample, touched });
        }
    };
    process.mappings.for_each(measure);
    process.blocks.for_each(|address, sample| {
        if sample.bytes >= SMALLEST_MEASURED {
            measure(address, sample);
        }
    });
}
