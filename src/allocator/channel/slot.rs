//! One message in shared memory, which a reader gets whole or not at all.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, fence};

use bytemuck::{Pod, Zeroable};

#[derive(Zeroable)]
#[repr(C)]
pub struct Slot<const BYTES: usize> {
    /// Zero while empty, and odd while it is being written.
    edition: AtomicU64,
    len: AtomicUsize,
    bytes: [AtomicU8; BYTES],
}

impl<const BYTES: usize> Slot<BYTES> {
    /// Replaces the message, unless another thread is doing so. What does not fit is cut off.
    pub fn write(&self, message: &[u8]) {
        let begin = |edition: u64| edition.is_multiple_of(2).then(|| edition.wrapping_add(1));
        let Ok(before) = self.edition.fetch_update(Acquire, Relaxed, begin) else {
            return;
        };
        // A reader that sees any of these bytes also sees that its edition has passed.
        fence(Release);
        for (slot, &byte) in self.bytes.iter().zip(message) {
            slot.store(byte, Relaxed);
        }
        self.len.store(message.len().min(BYTES), Relaxed);
        self.edition.store(before.wrapping_add(2), Release);
    }

    /// `None` if there is no message, or it is being written.
    pub fn read(&self) -> Option<Vec<u8>> {
        let edition = self.edition.load(Acquire);
        if edition == 0 || !edition.is_multiple_of(2) {
            return None;
        }
        let used = self.bytes.get(..self.len.load(Relaxed))?;
        let message = used.iter().map(|byte| byte.load(Relaxed)).collect();
        fence(Acquire);
        (self.edition.load(Relaxed) == edition).then_some(message)
    }

    pub fn read_as<T: Pod>(&self) -> Option<T> {
        bytemuck::try_pod_read_unaligned(&self.read()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_read_whole_or_not_at_all() {
        let slot = Slot::<4>::zeroed();
        assert_eq!(slot.read(), None);
        slot.write(b"abcdef");
        assert_eq!(slot.read().unwrap(), b"abcd");
        slot.write(b"x");
        assert_eq!(slot.read().unwrap(), b"x");

        // As a stray write, and then a writer that was killed halfway, would leave it.
        slot.len.store(5, Relaxed);
        assert_eq!(slot.read(), None);
        slot.write(b"y");
        slot.edition.fetch_add(1, Relaxed);
        assert_eq!(slot.read(), None);
    }
}
