//! Looks inside a test program, since asking one that is not understood would run its tests.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use memchr::memmem;

const CHUNK_BYTES: u64 = 256 << 10;
/// More than any text that is searched for.
const OVERLAP_BYTES: usize = 512;

/// The first answer that `find` gives, as it is shown the file in chunks that overlap.
pub fn search<T>(path: &Path, mut find: impl FnMut(&[u8]) -> Option<T>) -> Option<T> {
    let (file, mut chunk) = (File::open(path).ok()?, Vec::new());
    while (&file).take(CHUNK_BYTES).read_to_end(&mut chunk).ok()? > 0 {
        if let Some(found) = find(&chunk) {
            return Some(found);
        }
        chunk.drain(..chunk.len().saturating_sub(OVERLAP_BYTES));
    }
    None
}

/// What goes with the first of `signs` that the file has. Earlier signs win.
pub fn recognise<T: Copy>(path: &Path, signs: &[(&str, T)]) -> Option<T> {
    let mut best = signs.len();
    search(path, |chunk| {
        let has = |(sign, _): &(&str, T)| memmem::find(chunk, sign.as_bytes()).is_some();
        best = signs[..best].iter().position(has).unwrap_or(best);
        (best == 0).then_some(())
    });
    signs.get(best).map(|&(_, found)| found)
}
