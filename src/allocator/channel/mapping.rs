//! The memory of a channel, which another process can map given a short text, its *address*.
//!
//! No descriptor is inherited, so it passes through any wrapper that keeps the environment.

#![allow(unsafe_code)]

use std::io;
use std::ptr::NonNull;

use super::Channel;
use system::Anchor;

const BYTES: usize = size_of::<Channel>();

pub struct Mapping {
    memory: NonNull<Channel>,
    /// Keeps the address valid. Only the creator has one.
    _anchor: Option<Anchor>,
}

// SAFETY: it gives out only `&Channel`, which is all atomics, and any thread may unmap it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Zeroed memory, and its address.
    pub fn create(serial: u64) -> io::Result<(Self, String)> {
        let (anchor, address) = Anchor::new(&format!("hostalloc-channel-{serial:016x}"))?;
        let mapping = Self {
            memory: system::map(&address).ok_or_else(io::Error::last_os_error)?,
            _anchor: Some(anchor),
        };
        Ok((mapping, address))
    }

    /// Allocates nothing.
    pub fn open(address: &str) -> Option<Self> {
        Some(Self {
            memory: system::map(address)?,
            _anchor: None,
        })
    }

    pub fn channel(&self) -> &Channel {
        // SAFETY: it is mapped until `self` is dropped, and any bytes are a valid `Channel`.
        unsafe { self.memory.as_ref() }
    }

    pub fn leak(self) -> &'static Channel {
        // SAFETY: as above, and `self` is never dropped.
        unsafe { std::mem::ManuallyDrop::new(self).memory.as_ref() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `map` returned it, and every borrow of it has ended.
        unsafe { system::unmap(self.memory) };
    }
}

#[cfg(unix)]
mod system {
    use std::fs::{self, File};
    use std::os::fd::{AsRawFd, FromRawFd};
    use std::os::unix::fs::OpenOptionsExt;
    use std::path::PathBuf;
    use std::ptr::{self, NonNull};
    use std::{env, io};

    use super::{BYTES, Channel};
    use crate::os::Text;

    pub struct Anchor {
        file: File,
        to_remove: Option<PathBuf>,
    }

    impl Anchor {
        pub fn new(name: &str) -> io::Result<(Self, String)> {
            let (anchor, address) = match Self::in_memory() {
                Some(made) => made,
                None => Self::on_disk(name)?,
            };
            anchor.file.set_len(BYTES as u64)?;
            Ok((anchor, address))
        }

        /// Leaves nothing behind, however this process ends.
        #[cfg(target_os = "linux")]
        fn in_memory() -> Option<(Self, String)> {
            // SAFETY: the name is a C string. The call is direct, since glibc 2.17 lacks it.
            let made = unsafe {
                libc::syscall(
                    libc::SYS_memfd_create,
                    c"hostalloc".as_ptr(),
                    libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING,
                )
            };
            let descriptor = i32::try_from(made).ok().filter(|&number| number >= 0)?;
            // SAFETY: the descriptor is new, and no one else's.
            let file = unsafe { File::from_raw_fd(descriptor) };
            // A child that cut it short would kill this process at its next read.
            // SAFETY: the call takes no pointer.
            unsafe { libc::fcntl(descriptor, libc::F_ADD_SEALS, libc::F_SEAL_SHRINK) };
            // This is our id as `/proc` knows it, which another namespace may have mounted.
            let own = fs::read_link("/proc/self").ok()?;
            let address = format!("/proc/{}/fd/{descriptor}", own.display());
            let to_remove = None;
            Some((Self { file, to_remove }, address))
        }

        #[cfg(not(target_os = "linux"))]
        fn in_memory() -> Option<(Self, String)> {
            None
        }

        fn on_disk(name: &str) -> io::Result<(Self, String)> {
            let path = std::path::absolute(env::temp_dir().join(name))?;
            let mut options = File::options();
            let file = options
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&path)?;
            let address = path.display().to_string();
            let to_remove = Some(path);
            Ok((Self { file, to_remove }, address))
        }
    }

    impl Drop for Anchor {
        fn drop(&mut self) {
            let _ = self.to_remove.as_ref().map(fs::remove_file);
        }
    }

    pub fn map(address: &str) -> Option<NonNull<Channel>> {
        let mut path = Text::<1024>::concat(&[address.as_bytes()]);
        path.terminate(0);
        // A stale address may lead to any file, so opening must neither block nor take a terminal.
        let flags = libc::O_RDWR | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY;
        // SAFETY: `path` ends in a NUL.
        let descriptor = unsafe { libc::open(path.as_bytes().as_ptr().cast(), flags) };
        // SAFETY: the descriptor is new, and no one else's.
        let file = (descriptor >= 0).then(|| unsafe { File::from_raw_fd(descriptor) })?;
        if file.metadata().ok()?.len() != BYTES as u64 {
            return None;
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping, at an address that the system picks.
        let memory = unsafe {
            libc::mmap(
                ptr::null_mut(),
                BYTES,
                access,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            )
        };
        NonNull::new(memory.cast()).filter(|_| memory != libc::MAP_FAILED)
    }

    /// # Safety
    ///
    /// `memory` came from [`map`], and is not used again.
    pub unsafe fn unmap(memory: NonNull<Channel>) {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(memory.as_ptr().cast(), BYTES) };
    }
}

#[cfg(windows)]
mod system {
    use std::io;
    use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
    use std::ptr::{self, NonNull};

    use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE};
    use windows_sys::Win32::System::Memory::{
        CreateFileMappingA, FILE_MAP_WRITE, MEMORY_MAPPED_VIEW_ADDRESS, MapViewOfFile,
        OpenFileMappingA, PAGE_READWRITE, UnmapViewOfFile,
    };

    use super::{BYTES, Channel};
    use crate::os::Text;

    pub struct Anchor {
        _section: OwnedHandle,
    }

    impl Anchor {
        pub fn new(name: &str) -> io::Result<(Self, String)> {
            let terminated = format!("{name}\0");
            // SAFETY: the name ends in a NUL, and the handle is new.
            let section = unsafe {
                owned(CreateFileMappingA(
                    INVALID_HANDLE_VALUE,
                    ptr::null(),
                    PAGE_READWRITE,
                    0,
                    BYTES as u32,
                    terminated.as_ptr(),
                ))
            };
            let _section = section.ok_or_else(io::Error::last_os_error)?;
            Ok((Self { _section }, name.into()))
        }
    }

    /// # Safety
    ///
    /// `handle` is null, or open and no one else's.
    unsafe fn owned(handle: HANDLE) -> Option<OwnedHandle> {
        // SAFETY: the caller's promise.
        (!handle.is_null()).then(|| unsafe { OwnedHandle::from_raw_handle(handle) })
    }

    pub fn map(address: &str) -> Option<NonNull<Channel>> {
        let mut name = Text::<128>::concat(&[address.as_bytes()]);
        name.terminate(0);
        // SAFETY: the name ends in a NUL, and the handle is new.
        let section = unsafe {
            owned(OpenFileMappingA(
                FILE_MAP_WRITE,
                0,
                name.as_bytes().as_ptr(),
            ))
        }?;
        // SAFETY: a new view, which fails if the section is smaller, and outlives its handle.
        let view = unsafe { MapViewOfFile(section.as_raw_handle(), FILE_MAP_WRITE, 0, 0, BYTES) };
        NonNull::new(view.Value.cast())
    }

    /// # Safety
    ///
    /// `memory` came from [`map`], and is not used again.
    pub unsafe fn unmap(memory: NonNull<Channel>) {
        let view = MEMORY_MAPPED_VIEW_ADDRESS {
            Value: memory.as_ptr().cast(),
        };
        // SAFETY: the caller's promise.
        unsafe { UnmapViewOfFile(view) };
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn no_one_can_cut_it_short() {
        let (_mapping, address) = super::Mapping::create(1).unwrap();
        let error = std::fs::File::create(address).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::PermissionDenied);
    }
}
