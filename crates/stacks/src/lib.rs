//! When to take a call stack, and how to take one without risk to the program.
//!
//! It serves `hostalloc`'s allocator and the sampler that its command preloads, and is not for
//! other use. The sampler is built without Cargo and runs inside `malloc`, so this crate has no
//! dependencies, and neither allocates nor unwinds.

#![cfg_attr(not(test), no_std)]

pub mod pace;
#[cfg(all(
    target_os = "linux",
    target_pointer_width = "64",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
pub mod unwind;

/// Where these sources are, for the build script that compiles them into the sampler.
pub const SOURCE_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

/// The offset that the allocator passes to `mmap` for its own tables. Linux ignores the offset of
/// an anonymous mapping if that is whole pages, and the sampler leaves such a mapping out.
pub const OWN_PAGES_OFFSET: usize = 0x6861_0000;

/// Adds `word` to a hash.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

    (hash ^ word).wrapping_mul(GOLDEN_RATIO).rotate_left(32)
}

/// Adds `bytes` to a hash.
pub fn mix_bytes(hash: u64, bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let words = words.iter().map(|&word| u64::from_le_bytes(word));
    let rest = rest.iter().fold(0, |all, &byte| all << 8 | u64::from(byte));
    mix(words.fold(hash, mix), rest)
}
