//! Discards what this process and its new children print, for a while.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

const STREAMS: [libc::c_int; 2] = [libc::STDOUT_FILENO, libc::STDERR_FILENO];

/// Holds the real streams, and puts them back when dropped.
pub struct Muted([OwnedFd; 2]);

impl Muted {
    pub fn new() -> io::Result<Self> {
        io::stdout().flush()?;
        let muted = Self([
            io::stdout().as_fd().try_clone_to_owned()?,
            io::stderr().as_fd().try_clone_to_owned()?,
        ]);
        let null = File::options().write(true).open("/dev/null")?;
        redirect([&null, &null])?;
        Ok(muted)
    }
}

impl Drop for Muted {
    fn drop(&mut self) {
        let _ = redirect(self.0.each_ref());
    }
}

fn redirect(targets: [&impl AsRawFd; 2]) -> io::Result<()> {
    for (target, stream) in targets.into_iter().zip(STREAMS) {
        // SAFETY: `target` is open, and `stream` stays open for all who borrow it.
        if unsafe { libc::dup2(target.as_raw_fd(), stream) } == -1 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}
