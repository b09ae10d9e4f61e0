//! How to get from a frame to its caller's, and a cache of such rules that needs no lock.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

const CACHED_RULES: usize = 2048;

/// What a [`Place`] is measured from.
#[derive(Clone, Copy, PartialEq)]
pub enum Base {
    /// The value cannot be found, as in the outermost frame.
    Lost,
    /// The value is still in its register.
    Unchanged,
    /// The canonical frame address, which is the caller's stack pointer.
    Cfa,
    Sp,
    Fp,
}

#[derive(Clone, Copy)]
pub struct Place {
    pub base: Base,
    pub offset: i32,
}

impl Place {
    pub const LOST: Self = Self::new(Base::Lost, 0);
    pub const UNCHANGED: Self = Self::new(Base::Unchanged, 0);

    /// An offset is cut to the 29 bits that the cache has for it, which is wrong only for a frame
    /// of 256 MiB.
    pub const fn new(base: Base, offset: i64) -> Self {
        let offset = (offset as i32) << 3 >> 3;
        Self { base, offset }
    }

    #[inline(always)]
    fn pack(self) -> u64 {
        ((self.offset << 3) as u32 | self.base as u32) as u64
    }

    #[inline(always)]
    fn unpack(word: u64) -> Self {
        let base = match word & 7 {
            1 => Base::Unchanged,
            2 => Base::Cfa,
            3 => Base::Sp,
            4 => Base::Fp,
            _ => Base::Lost,
        };
        let offset = word as i32 >> 3;
        Self { base, offset }
    }
}

#[derive(Clone, Copy)]
pub struct Rule {
    pub cfa: Place,
    /// The frame address is stored at `cfa`, and is not that address itself.
    pub cfa_is_stored: bool,
    pub return_address: Place,
    pub fp: Place,
}

impl Rule {
    pub const UNKNOWN: Self = Self {
        cfa: Place::LOST,
        cfa_is_stored: false,
        return_address: Place::UNCHANGED,
        fp: Place::UNCHANGED,
    };

    /// The rule that was kept for `key`, or else that of `find`.
    #[inline(always)]
    pub fn cached(key: u64, find: impl FnOnce() -> Self) -> Self {
        // The first word is the key combined with the others, so a torn entry matches no key.
        static CACHE: [[AtomicU64; 3]; CACHED_RULES] =
            [const { [const { AtomicU64::new(0) }; 3] }; CACHED_RULES];

        let entry = &CACHE[key as usize % CACHED_RULES];
        let (frame, saved) = (entry[1].load(Relaxed), entry[2].load(Relaxed));
        if entry[0].load(Relaxed) == key ^ frame.rotate_left(16) ^ saved {
            return Self {
                cfa: Place::unpack(frame),
                cfa_is_stored: frame >> 32 != 0,
                return_address: Place::unpack(saved),
                fp: Place::unpack(saved >> 32),
            };
        }
        let rule = find();
        let frame = rule.cfa.pack() | u64::from(rule.cfa_is_stored) << 32;
        let saved = rule.return_address.pack() | rule.fp.pack() << 32;
        entry[0].store(key ^ frame.rotate_left(16) ^ saved, Relaxed);
        entry[1].store(frame, Relaxed);
        entry[2].store(saved, Relaxed);
        rule
    }
}
