//! Text that lives on the stack.

use std::fmt::{self, Write};

/// Up to `N` bytes, stored inline. What does not fit is cut off.
#[derive(Clone, Copy)]
pub struct Text<const N: usize> {
    bytes: [u8; N],
    len: usize,
    cut_off: bool,
}

impl<const N: usize> Text<N> {
    /// No bytes.
    pub const fn new() -> Self {
        Self {
            bytes: [0; N],
            len: 0,
            cut_off: false,
        }
    }

    /// `parts`, one after another.
    pub fn concat(parts: &[&[u8]]) -> Self {
        let mut text = Self::new();
        parts.iter().for_each(|part| text.push(part));
        text
    }

    /// What `format!` would give.
    pub fn format(args: fmt::Arguments<'_>) -> Self {
        let mut text = Self::new();
        // Writing to a `Text` cannot fail.
        let _ = text.write_fmt(args);
        text
    }

    /// Half a surrogate pair becomes a byte that is not UTF-8.
    #[cfg(windows)]
    pub(super) fn from_utf16(units: impl Iterator<Item = u16>) -> Self {
        let mut text = Self::new();
        for decoded in char::decode_utf16(units) {
            match decoded {
                Ok(c) => text.push(c.encode_utf8(&mut [0; 4]).as_bytes()),
                Err(_) => text.push(&[0xff]),
            }
        }
        text
    }

    /// Appends as much of `more` as fits.
    pub fn push(&mut self, more: &[u8]) {
        let fits = more.len().min(N - self.len);
        self.bytes[self.len..][..fits].copy_from_slice(&more[..fits]);
        self.len += fits;
        self.cut_off |= fits < more.len();
    }

    /// Appends `byte`, at the cost of the last one if there is no room.
    pub fn terminate(&mut self, byte: u8) {
        self.len = self.len.min(N - 1);
        self.push(&[byte]);
    }

    /// The bytes that were kept.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Whether any did not fit.
    pub fn is_cut_off(&self) -> bool {
        self.cut_off
    }
}

impl<const N: usize> Default for Text<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> std::io::Write for Text<N> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl<const N: usize> Write for Text<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}

impl<const N: usize> fmt::Display for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut chunks = self.as_bytes().utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            f.write_str(chunk.valid())?;
            let is_at_the_cut = self.cut_off && chunks.peek().is_none();
            if !chunk.invalid().is_empty() && !is_at_the_cut {
                f.write_char(char::REPLACEMENT_CHARACTER)?;
            }
        }
        f.write_str(if self.cut_off { "…" } else { "" })
    }
}

impl<const N: usize> fmt::Debug for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_that_is_not_utf8_is_not_hidden() {
        let shown = Text::<8>::concat(&[b"8\xa0GiB"]).to_string();
        assert_eq!(shown, "8\u{fffd}GiB");
    }

    #[test]
    fn text_cut_inside_a_character_shows_whole_characters() {
        assert_eq!(Text::<4>::format(format_args!("abcé")).to_string(), "abc…");
        assert_eq!(Text::<5>::format(format_args!("abcé")).to_string(), "abcé");
    }
}
