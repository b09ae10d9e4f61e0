//! The facts about a refusal that decide between a skip and a failure.

use std::fmt::Display;

use bytemuck::{Pod, Zeroable};

use crate::os::Text;

const MESSAGE_BYTES: usize = 384;

/// What the allocator has counted for a test.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "macros", derive(serde::Serialize, serde::Deserialize))]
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

/// A null and its message, as plain bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Posted {
    counted: Counted,
    bound: usize,
    request_bytes: usize,
    /// Zero if unknown.
    most_possible_bytes: usize,
    message_len: usize,
    message: [u8; MESSAGE_BYTES],
}

impl Posted {
    pub fn new(null: Null, refusal: &dyn Display) -> Self {
        let text = Text::<MESSAGE_BYTES>::format(format_args!("{refusal}"));
        let mut message = [0; MESSAGE_BYTES];
        message[..text.as_bytes().len()].copy_from_slice(text.as_bytes());
        Self {
            counted: null.counted,
            bound: null.bound as usize,
            request_bytes: null.request_bytes,
            most_possible_bytes: null.most_possible_bytes.unwrap_or(0),
            message_len: text.as_bytes().len(),
            message,
        }
    }

    pub fn open(self) -> (Null, String) {
        let mut shortages = [Bound::ProcessLimit, Bound::Headroom].into_iter();
        let shortage = shortages.find(|&bound| bound as usize == self.bound);
        let null = Null {
            bound: shortage.unwrap_or(Bound::Other),
            request_bytes: self.request_bytes,
            most_possible_bytes: Some(self.most_possible_bytes).filter(|&bytes| bytes > 0),
            counted: self.counted,
        };
        let message = self.message.get(..self.message_len).unwrap_or_default();
        (null, String::from_utf8_lossy(message).into())
    }
}
