//! What sampled processes tell the runner, and the shared ring that carries it.
//!
//! The preloaded library is compiled from this file too, so it uses only `core`.
//!
//! A record is a seal, the id of its process, the fields of an [`Event`], and a tail. A writer
//! reserves room by moving `head`, and writes the seal last. The seal has a checksum of the record
//! and its position, so a writer that is stopped or killed halfway holds up no one.

use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use hostalloc_stacks::mix;

/// Holds `TOKEN:PATH`, where the path leads to a [`Ring`] with that token.
pub const RING_VARIABLE: &str = "__HOSTALLOC_SAMPLES";

/// Its pages count as the test's, so it is small, and the runner keeps emptying it.
pub const RING_WORDS: usize = 1 << 15;
pub const LONGEST_PATH: usize = 4096;
pub const LONGEST_MARK: usize = 64;
/// With less address space, the sampler's tables could be what makes a test run out.
pub const LEAST_ADDRESS_SPACE: u64 = 128 << 20;

/// Blocks from this size may have pages that were never touched, and are measured as they go.
pub const SMALLEST_MEASURED: usize = 32 << 10;
/// Stands for the touched bytes of a block that could not be measured.
pub const UNMEASURED: usize = usize::MAX;
/// A frame is the slot of its module above this many bits, and an address in that file below.
pub const ADDRESS_BITS: u32 = 48;

/// Any bytes are valid for it. The runner sets what follows `words` before any process starts.
#[repr(C)]
pub struct Ring {
    /// The words that have ever been reserved, and those that may be written over.
    pub head: AtomicU64,
    pub tail: AtomicU64,
    /// A futex that writers raise to wake the reader.
    pub calls: AtomicU32,
    /// The reader is taking a long sleep, so the next writer wakes it.
    pub is_dozing: AtomicU32,
    /// A futex that the reader raises when it has made room.
    pub answers: AtomicU32,
    /// The runner has finished with the ring, or a writer has waited for it in vain.
    pub is_closed: AtomicU32,
    pub last_process: AtomicU32,
    pub last_owner: AtomicU32,
    /// The process whose threads are owners.
    pub harness_pid: AtomicU32,
    /// Processes that may have a seccomp filter, each at its id modulo the length.
    pub confined: [AtomicU32; 64],
    pub token: AtomicU64,
    /// The harness has a log, which it has not yet opened.
    pub awaits_log: AtomicU32,
    pub log_device: AtomicU64,
    pub log_inode: AtomicU64,
    /// Each text ends at a zero, and is empty unless the attribution needs it.
    pub start_mark: [AtomicU8; LONGEST_MARK],
    pub end_mark: [AtomicU8; LONGEST_MARK],
    pub harness_path: [AtomicU8; LONGEST_PATH],
    pub words: [AtomicU64; RING_WORDS],
}

/// Why a process takes no samples.
pub mod aside {
    pub const SANITIZER: usize = 1;
    pub const VALGRIND: usize = 2;
    pub const ADDRESS_SPACE: usize = 3;
    pub const SECCOMP: usize = 4;
    /// It still samples, but C++'s blocks would not pass through `malloc`.
    pub const OWN_OPERATOR_NEW: usize = 5;
}

pub const MOST_FIELDS: usize = 8;

macro_rules! events {
    ($($(#[$doc:meta])* $kind:literal $name:ident { $($field:ident),* })*) => {
        /// Every field is a word. Zero stands for no owner, thread or sample.
        #[derive(Clone, Copy)]
        pub enum Event {
            $($(#[$doc])* $name { $($field: usize),* },)*
        }

        #[allow(dead_code, reason = "each side of the ring needs one of these")]
        impl Event {
            /// Its kind, its fields, and how many those are.
            pub fn encode(self) -> (u8, [usize; MOST_FIELDS], usize) {
                let mut fields = [0; MOST_FIELDS];
                let mut len = 0;
                let mut push = |field| (fields[len], len) = (field, len + 1);
                let kind = match self {
                    $(Self::$name { $($field),* } => { $(push($field);)* $kind })*
                };
                (kind, fields, len)
            }

            /// Leaves the tail in `words`.
            pub fn decode(kind: u8, words: &mut impl Iterator<Item = usize>) -> Option<Self> {
                match kind {
                    $($kind => Some(Self::$name { $($field: words.next()?),* }),)*
                    _ => None,
                }
            }
        }
    };
}

events! {
    /// A program has started in a process. The tail is its path.
    1 Started { pid, parent, is_harness }
    /// This process is a copy of the process `of`, made by one of its threads.
    2 Forked { pid, of, owner, helper }
    /// A thread is about to start a program or, given a `pid`, has done so.
    3 Spawned { pid, tid, owner, helper }
    /// Unless the process has been announced, the tail is its program's path.
    4 SteppedAside { reason }
    5 Exited {}
    /// Frames may name this slot from now on. The tail is the module's path.
    6 Loaded { slot, build_id_hash }
    /// `routine` is that of a thread. For a mark it is zero, and the tail is the label.
    7 Began { owner, routine }
    /// The tail is the name of an owner's thread.
    8 Named { owner }
    9 Ended { owner }
    /// A helper is a thread that an owner started, directly or not.
    10 HelperEnded { owner, helper }
    /// A block of `bytes` stands for `weight`. `elder` is the thread's previous sample, if that is
    /// still live. The tail is the stack.
    11 Took { sample, address, bytes, weight, owner, helper, elder, is_mapping }
    12 Moved { sample, address }
    13 Measured { sample, touched }
    14 Freed { sample, touched }
    /// Part of a mapping has gone. What lies above it is the sample `upper`.
    15 Unmapped { sample, start, end, touched, upper }
    /// The tail is what the harness wrote to its log, after a test had closed that.
    16 Logged {}
}

/// The first word of a record at `position`, whose other words are `body`.
pub fn seal(position: u64, kind: u8, body: impl Iterator<Item = u64>) -> u64 {
    let start = (mix(position, kind.into()), 1);
    let (sum, len) = body.fold(start, |(sum, len), word| (mix(sum, word), len + 1));
    mix(sum, len) << 20 | len << 8 | u64::from(kind)
}
