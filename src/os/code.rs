//! Which file a code address was mapped from. Only Linux says.
//!
//! The loader could answer too, but under a lock that it holds while callers allocate.

use std::ops::Range;
use std::path::Path;

pub const LONGEST_PATH: usize = 1024;

pub struct Mapping<'a> {
    pub addresses: Range<usize>,
    pub is_code: bool,
    pub file_offset: usize,
    pub path: &'a [u8],
}

#[cfg(target_os = "linux")]
pub fn for_each_mapping(mut visit: impl FnMut(&Mapping<'_>)) {
    super::memory::file::for_each_line(&[b"/proc/self/maps"], |line| {
        if let Some(mapping) = parse(line) {
            visit(&mapping);
        }
    });
}

/// `start-end access offset device inode   path`
#[cfg(target_os = "linux")]
fn parse(line: &[u8]) -> Option<Mapping<'_>> {
    let hex = |digits: &str| usize::from_str_radix(digits, 16).ok();
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
    Some(Mapping {
        addresses: hex(start)?..hex(end)?,
        is_code: fields.next()?.contains(&b'x'),
        file_offset: hex(str::from_utf8(fields.next()?).ok()?)?,
        path: fields.nth(2).unwrap_or_default().trim_ascii_start(),
    })
}

#[cfg(target_os = "linux")]
pub fn path_from(bytes: &[u8]) -> Option<&Path> {
    use std::os::unix::ffi::OsStrExt;

    Some(Path::new(std::ffi::OsStr::from_bytes(bytes))).filter(|path| path.is_absolute())
}

#[cfg(not(target_os = "linux"))]
pub fn for_each_mapping(_visit: impl FnMut(&Mapping<'_>)) {}

#[cfg(not(target_os = "linux"))]
pub fn path_from(_bytes: &[u8]) -> Option<&Path> {
    None
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces() {
        let mapping = parse(b"1000-3000 r-xp 0002a000 fe:01 77      /my tests/a b").unwrap();
        assert_eq!(mapping.addresses, 0x1000..0x3000);
        assert_eq!(mapping.file_offset, 0x2a000);
        assert_eq!(mapping.path, b"/my tests/a b");
    }
}
