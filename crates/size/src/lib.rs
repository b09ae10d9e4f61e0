//! Sizes in powers of 1024, however they are spelled: `8G`, `8GB`, `8 gib`, `1.5G`, `4096`.
//!
//! `hostalloc` and its attribute share this parser. It allocates nothing, and is not for other use.

mod shown;

pub use shown::Bytes;

/// The error completes a sentence that starts with the text.
pub type Parsed = Result<u64, &'static str>;

/// A size in which a bare number counts `unit` bytes.
pub fn in_units_of(unit: u64, text: &[u8]) -> Parsed {
    if overflows_when_rounded(text) {
        return Err("has too many digits");
    }
    let config = parse_size::Config::new().with_binary();
    match config.with_default_factor(unit).parse_size(text) {
        Ok(0) if !is_written_as_zero(text) => Err("is less than one byte"),
        Ok(bytes) => Ok(bytes),
        Err(parse_size::Error::PosOverflow) => Err("is too large"),
        Err(_) => Err("is not a size"),
    }
}

/// A size that bounds a test or a process, where `32` is more likely GiB or MiB than bytes.
pub fn unambiguous(text: &[u8]) -> Parsed {
    const SMALLEST_BARE_NUMBER: u64 = 1 << 20;

    let is_bare = !text.last().is_some_and(u8::is_ascii_alphabetic);
    match in_units_of(1, text)? {
        1..SMALLEST_BARE_NUMBER if is_bare => Err("is ambiguous: add a unit"),
        bytes => Ok(bytes),
    }
}

/// Zero has a meaning of its own, so nothing else may round to it.
pub fn is_written_as_zero(text: &[u8]) -> bool {
    !text.iter().any(|byte| matches!(byte, b'1'..=b'9'))
}

/// `parse-size` 1.1 panics, or wraps to zero, if more digits follow those of `u64::MAX`.
fn overflows_when_rounded(text: &[u8]) -> bool {
    let digits = text.iter().filter(|byte| byte.is_ascii_digit());
    let mut significant = digits.skip_while(|&&digit| digit == b'0');
    significant.by_ref().take(20).eq(b"18446744073709551615") && significant.next().is_some()
}
