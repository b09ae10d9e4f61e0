//! The threads that outlive a call. They take none of the program's signals, and none of their
//! memory is a test's.
//!
//! They come straight from the system: a thread of the standard library allocates before its closure
//! runs, and a full limit would refuse that.

#![allow(unsafe_code)]

use std::ffi::CStr;

use crate::allocator::admission::internal;

/// As for Rust's own threads. The system's default is far more, or too little for a driver.
const STACK_BYTES: usize = 2 << 20;

/// A running thread. Dropping this leaves it running.
pub(super) struct Worker(system::NativeThread);

struct Task {
    name: &'static CStr,
    work: Box<dyn FnOnce() + Send>,
}

impl Task {
    /// # Safety
    /// `task` is a box that was given up to this thread.
    unsafe fn run(task: *mut Self) {
        internal(|| {
            // SAFETY: as the caller promises.
            let task = unsafe { Box::from_raw(task) };
            system::set_name(task.name);
            (task.work)();
        });
    }
}

impl Worker {
    /// `work` must not panic.
    pub(super) fn start(name: &'static CStr, work: impl FnOnce() + Send + 'static) -> Option<Self> {
        internal(|| {
            let work = Box::new(work);
            system::start(Task { name, work }).map(Self)
        })
    }

    pub(super) fn join(self) {
        system::join(self.0);
    }
}

#[cfg(unix)]
mod system {
    use std::ffi::c_void;
    use std::{mem, ptr};

    use super::{STACK_BYTES, Task};

    pub(super) struct NativeThread(libc::pthread_t);

    // SAFETY: any thread may join another.
    unsafe impl Send for NativeThread {}

    pub(super) fn start(task: Task) -> Option<NativeThread> {
        let task = Box::into_raw(Box::new(task));
        // SAFETY: all zeros is valid for both outputs. The task is the thread's if it starts, and
        // ours again if not.
        with_signals_blocked(|| unsafe {
            let (mut thread, mut attributes) = (mem::zeroed(), mem::zeroed());
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setstacksize(&mut attributes, STACK_BYTES);
            let status = libc::pthread_create(&mut thread, &attributes, run, task.cast());
            libc::pthread_attr_destroy(&mut attributes);
            if status != 0 {
                drop(Box::from_raw(task));
            }
            (status == 0).then_some(NativeThread(thread))
        })
    }

    extern "C" fn run(task: *mut c_void) -> *mut c_void {
        // SAFETY: `start` gave the box up to this thread.
        unsafe { Task::run(task.cast()) };
        ptr::null_mut()
    }

    pub(super) fn set_name(_name: &std::ffi::CStr) {
        #[cfg(target_os = "linux")]
        // SAFETY: the name ends in a NUL.
        unsafe {
            libc::prctl(libc::PR_SET_NAME, _name.as_ptr())
        };
    }

    pub(super) fn join(thread: NativeThread) {
        // SAFETY: the thread is not detached, and this is its only handle.
        unsafe { libc::pthread_join(thread.0, ptr::null_mut()) };
    }

    /// A new thread inherits the mask, so there is no moment in which it could take a signal.
    fn with_signals_blocked<R>(work: impl FnOnce() -> R) -> R {
        // SAFETY: all zeros is a valid set, and the calls write only to these live locals.
        let usual = unsafe {
            let (mut blocked, mut usual) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&mut blocked);
            // A thread's own faults must still reach the program's handlers.
            for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGSYS] {
                libc::sigdelset(&mut blocked, fault);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut usual);
            usual
        };
        let result = work();
        // SAFETY: the set is the one that the call above filled.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &usual, ptr::null_mut()) };
        result
    }
}

#[cfg(windows)]
mod system {
    use std::ffi::c_void;
    use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
    use std::ptr;

    use windows_sys::Win32::System::Threading::{
        CreateThread, GetCurrentThread, INFINITE, STACK_SIZE_PARAM_IS_A_RESERVATION,
        SetThreadDescription, WaitForSingleObject,
    };

    use super::{STACK_BYTES, Task};

    pub(super) type NativeThread = OwnedHandle;

    pub(super) fn start(task: Task) -> Option<NativeThread> {
        let task = Box::into_raw(Box::new(task));
        let flags = STACK_SIZE_PARAM_IS_A_RESERVATION;
        // SAFETY: the task is the thread's if it starts, and ours again if not. The handle is new.
        unsafe {
            let thread = CreateThread(
                ptr::null(),
                STACK_BYTES,
                Some(run),
                task.cast(),
                flags,
                ptr::null_mut(),
            );
            if thread.is_null() {
                drop(Box::from_raw(task));
                return None;
            }
            Some(OwnedHandle::from_raw_handle(thread))
        }
    }

    extern "system" fn run(task: *mut c_void) -> u32 {
        // SAFETY: `start` gave the box up to this thread.
        unsafe { Task::run(task.cast()) };
        0
    }

    pub(super) fn set_name(name: &std::ffi::CStr) {
        let wide = Vec::from_iter(name.to_bytes_with_nul().iter().copied().map(u16::from));
        // SAFETY: the name ends in a NUL.
        unsafe { SetThreadDescription(GetCurrentThread(), wide.as_ptr()) };
    }

    pub(super) fn join(thread: NativeThread) {
        // SAFETY: the handle is open.
        unsafe { WaitForSingleObject(thread.as_raw_handle(), INFINITE) };
    }
}
