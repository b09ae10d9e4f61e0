//! What a test's process tells the process that started it, through shared memory.
//!
//! Nothing that a test prints, closes or locks can disturb it, and it can be read after any kind of
//! death. The child's side allocates nothing, since the allocator uses it.

// The parent's side serves the attribute and the runner.
#![cfg_attr(not(feature = "macros"), allow(dead_code))]

mod giving_up;
mod mapping;
mod null;
mod slot;

use std::fmt::Display;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
use std::{io, process};

use bytemuck::Zeroable;

pub use giving_up::is_giving_up;
pub use hostalloc_protocol::refusal::{Bound, Counted, Null};

use crate::allocator::stacks::SharedPicture;
use crate::os;
use crate::settings::CHANNEL_VARIABLE;
use mapping::Mapping;
use null::Posted;
use slot::Slot;

/// It changes with the layout, so that a process of another version is not believed.
const VERSION: &str = "2";
const VERSION_VARIABLE: &str = "__HOSTALLOC_CHANNEL_VERSION";
const MAGIC: u64 = u64::from_be_bytes(*b"hostall\0") | VERSION.as_bytes()[0] as u64;

/// The most that [`Channel::post_news`] takes.
pub const MOST_NEWS_BYTES: usize = 1 << 17;

const MOST_COPIES: usize = 8;

/// The shared memory. Only atomics are in it, and any bytes are valid for them.
#[derive(Zeroable)]
#[repr(C)]
pub struct Channel {
    magic: AtomicU64,
    /// Tells it from a later channel that has the same address.
    serial: AtomicU64,
    /// The first process to open it. What that one starts inherits the variable, but has no say.
    owner: AtomicU32,
    has_allocator: AtomicU8,
    /// The peak resident bytes when the test's own work ended, or zero.
    resident_at_end: AtomicUsize,
    /// A program may hold the library twice, as the Rust allocator and as the C library.
    counted: [Slot<{ size_of::<Counted>() }>; MOST_COPIES],
    copies: AtomicU32,
    latest_null: Slot<{ size_of::<Posted>() }>,
    fatal_null: Slot<{ size_of::<Posted>() }>,
    news: Slot<MOST_NEWS_BYTES>,
    picture: SharedPicture,
}

/// The channel of this process, if it was started with one. `None` in a fork.
pub fn inherited() -> Option<&'static Channel> {
    static INHERITED: OnceLock<Option<(&Channel, u32)>> = OnceLock::new();
    let (channel, owner) = (*INHERITED.get_or_init(|| os::uncancelled(claim)))?;
    (owner == process::id()).then_some(channel)
}

fn claim() -> Option<(&'static Channel, u32)> {
    let value = os::env::get(CHANNEL_VARIABLE)?;
    if os::env::get(VERSION_VARIABLE).is_none_or(|theirs| theirs.as_bytes() != VERSION.as_bytes()) {
        os::say(format_args!(
            "warning: this program has hostalloc {}, and the command that watches it is of another \
             version, so it will miss skips and counted bytes; install the same version of both",
            env!("CARGO_PKG_VERSION")
        ));
        return None;
    }
    let (serial, address) = str::from_utf8(value.as_bytes()).ok()?.split_once(':')?;
    let mapping = Mapping::open(address)?;
    let (channel, own) = (mapping.channel(), process::id());
    if channel.magic.load(Relaxed) != MAGIC || serial.parse() != Ok(channel.serial.load(Relaxed)) {
        return None;
    }
    // A process that replaces its program keeps its id, and so its channel.
    let claimed = channel.owner.compare_exchange(0, own, Relaxed, Relaxed);
    let is_ours = claimed.is_ok() || claimed == Err(own);
    is_ours.then(|| (mapping.leak(), own))
}

/// The child's side.
impl Channel {
    /// Says that the heap is counted.
    pub fn note_allocator(&self) {
        self.has_allocator.store(1, Relaxed);
    }

    /// Where the stacks at the peak are kept.
    pub fn picture(&self) -> &SharedPicture {
        &self.picture
    }

    /// Notes that this thread is about to get null. That matters only if std gives up on it.
    pub fn post_null(&self, refusal: &dyn Display, null: Null) {
        let posted = Posted::new(null, refusal);
        self.latest_null.write(bytemuck::bytes_of(&posted));
        giving_up::watch(posted);
    }

    /// Gives what this copy of the library has counted in the whole process. Call it once.
    pub fn post_counted(&self, counted: Counted) {
        let copy = self.copies.fetch_add(1, Relaxed) as usize;
        self.counted[copy % MOST_COPIES].write(bytemuck::bytes_of(&counted));
    }

    /// Says that what this process takes from now on is not the test's doing.
    pub fn note_end(&self, peak_resident_bytes: usize) {
        self.resident_at_end.store(peak_resident_bytes, Relaxed);
    }

    /// Replaces the news, whose format is the business of the layers above.
    pub fn post_news(&self, news: &[u8]) {
        self.news.write(news);
    }
}

/// The parent's side. It may be read at any time.
pub struct Listener {
    mapping: Mapping,
    variable: String,
}

impl Listener {
    pub fn new() -> io::Result<Self> {
        use std::hash::{BuildHasher, RandomState};

        let serial = RandomState::new().hash_one(process::id());
        let (mapping, address) = Mapping::create(serial)?;
        mapping.channel().magic.store(MAGIC, Relaxed);
        mapping.channel().serial.store(serial, Relaxed);
        let variable = format!("{serial}:{address}");
        Ok(Self { mapping, variable })
    }

    pub fn attach(&self, command: &mut Command) {
        command
            .env(CHANNEL_VARIABLE, &self.variable)
            .env(VERSION_VARIABLE, VERSION);
    }

    pub fn has_allocator(&self) -> bool {
        self.mapping.channel().has_allocator.load(Relaxed) != 0
    }

    pub fn picture(&self) -> &SharedPicture {
        self.mapping.channel().picture()
    }

    pub fn counted(&self) -> Option<Counted> {
        let copies = self.mapping.channel().counted.iter();
        copies.filter_map(Slot::read_as).reduce(Counted::plus)
    }

    /// `None` unless the process `pid` is the one that noted its end.
    pub fn resident_at_end(&self, pid: u32) -> Option<usize> {
        let channel = self.mapping.channel();
        let bytes = channel.resident_at_end.load(Relaxed);
        (bytes > 0 && channel.owner.load(Relaxed) == pid).then_some(bytes)
    }

    pub fn news(&self) -> Option<Vec<u8>> {
        self.mapping.channel().news.read()
    }

    /// The last null that any thread got, with the refusal's message.
    pub fn latest_null(&self) -> Option<(Null, String)> {
        self.mapping
            .channel()
            .latest_null
            .read_as()
            .map(Posted::open)
    }

    /// The first null that std gave up on. It is known on Linux only.
    pub fn fatal_null(&self) -> Option<(Null, String)> {
        self.mapping
            .channel()
            .fatal_null
            .read_as()
            .map(Posted::open)
    }
}
