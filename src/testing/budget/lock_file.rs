//! The lock file: a file whose record locks are the claims.
//!
//! A lock's start is the claim's place and its length the claim's size; a read lock waits and a
//! write lock holds. The kernel drops the locks of a process that dies. These are POSIX locks,
//! which unlike `flock` a forked child does not inherit. A process never sees its own.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::claim::{Claim, Place};
use super::labels::{self, Label};
use crate::settings;

/// The name carries the version of the format, which includes the meaning of the locks.
const FILE_NAME: &CStr = c"ledger-v1";
const PRIVATE_FILE: u32 = 0o600;
const PRIVATE_FOLDER: u32 = 0o700;
const OPEN_TO_OTHERS: u32 = 0o077;
/// Locked while a process picks its place and rewrites the labels.
const ENTRANCE: Range<Place> = 0..1;
const MAX_LABEL_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
enum Lock {
    Read = libc::F_RDLCK as isize,
    Write = libc::F_WRLCK as isize,
    None = libc::F_UNLCK as isize,
}

pub(super) struct LockFile {
    file: ManuallyDrop<File>,
    /// The device and the inode.
    identity: (u64, u64),
}

/// Not under `TMPDIR`, which CI systems often set anew for each job.
pub(super) fn default_folder() -> PathBuf {
    format!("/tmp/hostalloc-{}", user()).into()
}

impl Drop for LockFile {
    fn drop(&mut self) {
        if self.is_still_open() {
            // SAFETY: the file is dropped only here, and not used afterwards.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}

impl LockFile {
    /// Opens or creates the user's lock file. `None` is for systems that have no record locks.
    pub fn open() -> io::Result<Option<Self>> {
        let folder = open_folder(&super::folder())?;
        // A folder that the user chose may be a mount that belongs to anyone.
        if settings::get().shared_dir.path().is_none() && folder.metadata()?.uid() != user() {
            return Err(io::Error::other("the folder belongs to another user"));
        }
        let file = open_file_in(&folder)?;
        let facts = file.metadata()?;
        if !facts.is_file() || facts.nlink() > 1 {
            return Err(io::Error::other(
                "the lock file is a link or a special file",
            ));
        }
        if facts.uid() != user() {
            return Err(io::Error::other("the lock file belongs to another user"));
        }
        if facts.mode() & OPEN_TO_OTHERS != 0 {
            file.set_permissions(Permissions::from_mode(PRIVATE_FILE))?;
        }
        Ok(Some(Self {
            file: ManuallyDrop::new(file),
            identity: (facts.dev(), facts.ino()),
        }))
    }

    /// A test may close every descriptor, and then open a file of its own under our number.
    pub fn is_still_open(&self) -> bool {
        let facts = self.file.metadata();
        facts.is_ok_and(|facts| (facts.dev(), facts.ino()) == self.identity)
    }

    pub fn try_lock_entrance(&self) -> io::Result<bool> {
        match self.fcntl(libc::F_SETLK, Lock::Write, ENTRANCE) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            result => result.map(|_| true),
        }
    }

    pub fn unlock_entrance(&self) -> io::Result<()> {
        self.set(Lock::None, ENTRANCE)
    }

    /// Adds a claim, or turns a waiting one into a holding one.
    pub fn put(&self, claim: Claim) -> io::Result<()> {
        let lock = if claim.holding {
            Lock::Write
        } else {
            Lock::Read
        };
        self.set(lock, claim.place..claim.end())
    }

    pub fn remove(&self, claim: Claim) -> io::Result<()> {
        self.set(Lock::None, claim.place..claim.end())
    }

    /// Whether `test` holds for all claims of other processes in `places`, taken in any order.
    pub fn all_claims(
        &self,
        places: Range<Place>,
        mut test: impl FnMut(Claim) -> bool,
    ) -> io::Result<bool> {
        // The kernel names any one lock in a range, so search on both sides of each.
        let mut unsearched = vec![places];
        while let Some(places) = unsearched.pop() {
            if let Some(claim) = self.any_claim(places.clone())? {
                if !test(claim) {
                    return Ok(false);
                }
                unsearched.extend([places.start..claim.place, claim.end()..places.end]);
            }
        }
        Ok(true)
    }

    pub fn read_labels(&self) -> io::Result<Vec<Label>> {
        let mut contents = vec![0; self.file.metadata()?.len().min(MAX_LABEL_BYTES) as usize];
        let length = self.file.read_at(&mut contents, 0)?;
        Ok(labels::parse(&contents[..length]))
    }

    pub fn write_labels(&self, labels: &[Label]) -> io::Result<()> {
        let contents = labels::render(labels);
        self.file.write_all_at(&contents, 0)?;
        // Cutting a file costs more than all the rest, so do it only when there is a tail.
        if self.file.metadata()?.len() > contents.len() as u64 {
            self.file.set_len(contents.len() as u64)?;
        }
        Ok(())
    }

    fn any_claim(&self, places: Range<Place>) -> io::Result<Option<Claim>> {
        if places.is_empty() {
            return Ok(None);
        }
        let found = self.fcntl(libc::F_GETLK, Lock::Write, places)?;
        let is = |lock: Lock| c_int::from(found.l_type) == lock as c_int;
        if is(Lock::None) {
            return Ok(None);
        }
        if found.l_len <= 0 {
            return Err(io::Error::other("another program has locked the lock file"));
        }
        Ok(Some(Claim {
            place: found.l_start as Place,
            bytes: found.l_len as usize - 1,
            holding: is(Lock::Write),
            pid: u32::try_from(found.l_pid).unwrap_or(0),
        }))
    }

    fn set(&self, lock: Lock, places: Range<Place>) -> io::Result<()> {
        self.fcntl(libc::F_SETLK, lock, places).map(drop)
    }

    fn fcntl(&self, command: c_int, lock: Lock, places: Range<Place>) -> io::Result<libc::flock> {
        let offset = |place: Place| {
            libc::off_t::try_from(place).map_err(|_| io::Error::other("the claim is too large"))
        };
        // SAFETY: `flock` holds only integers, and which ones depends on the system.
        let mut request: libc::flock = unsafe { std::mem::zeroed() };
        request.l_type = lock as _;
        request.l_whence = libc::SEEK_SET as _;
        request.l_start = offset(places.start)?;
        request.l_len = offset(places.end)? - request.l_start;
        // SAFETY: the descriptor is open, and both lock commands take a pointer to one `flock`.
        match unsafe { libc::fcntl(self.file.as_raw_fd(), command, &raw mut request) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(request),
        }
    }
}

fn open_folder(path: &Path) -> io::Result<File> {
    // With a trailing slash or dot, even `O_NOFOLLOW` would follow a link.
    let path: PathBuf = path.components().collect();
    let open = || {
        let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
        File::options().read(true).custom_flags(flags).open(&path)
    };
    match open() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let mut builder = DirBuilder::new();
            builder.recursive(true).mode(PRIVATE_FOLDER).create(&path)?;
            open()
        }
        Err(_) if path.is_symlink() => Err(io::Error::other("the folder is a symbolic link")),
        result => result,
    }
}

/// Opens through the folder's descriptor, so the folder that was checked is the one used.
fn open_file_in(folder: &File) -> io::Result<File> {
    let flags =
        libc::O_RDWR | libc::O_CREAT | libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_CLOEXEC;
    // SAFETY: the descriptor is open, the name ends in a nul, and `O_CREAT` gets its mode.
    let fd = unsafe { libc::openat(folder.as_raw_fd(), FILE_NAME.as_ptr(), flags, PRIVATE_FILE) };
    if fd == -1 {
        let error = io::Error::last_os_error();
        return Err(match error.raw_os_error() {
            Some(libc::ELOOP) => io::Error::other("the lock file is a symbolic link"),
            _ => error,
        });
    }
    // SAFETY: the descriptor was opened just now and has no other owner.
    Ok(unsafe { File::from_raw_fd(fd) })
}

fn user() -> u32 {
    // SAFETY: `geteuid` takes nothing and cannot fail.
    unsafe { libc::geteuid() }
}
