//! A refusal as it lies in the channel.

use std::fmt::Display;

use bytemuck::{Pod, Zeroable};
use hostalloc_protocol::refusal::{Bound, Counted, Null};

use crate::os::Text;

const MESSAGE_BYTES: usize = 384;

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
