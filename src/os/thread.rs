//! Threads and forks, through pthreads: inside an allocator, `thread::current()` and thread-locals
//! with destructors can abort.

#![allow(unsafe_code)]

use super::Text;

/// Calls a function as each thread that asked for it ends.
#[cfg(unix)]
pub struct ExitHook(libc::pthread_key_t);

#[cfg(unix)]
impl ExitHook {
    pub fn new(hook: extern "C" fn(*mut std::ffi::c_void)) -> Option<Self> {
        let mut key = 0;
        // SAFETY: `key` is writable, and `hook` is safe to call with any pointer.
        (unsafe { libc::pthread_key_create(&mut key, Some(hook)) } == 0).then_some(Self(key))
    }

    /// Asks for the call on this thread, and says whether it will come.
    pub fn arm(&self) -> bool {
        // SAFETY: the key is never deleted. The value only has to be non-null.
        unsafe { libc::pthread_setspecific(self.0, std::ptr::dangling()) == 0 }
    }
}

#[cfg(not(unix))]
pub enum ExitHook {}

#[cfg(not(unix))]
impl ExitHook {
    pub fn new(_: extern "C" fn(*mut std::ffi::c_void)) -> Option<Self> {
        None
    }

    pub fn arm(&self) -> bool {
        match *self {}
    }
}

#[cfg_attr(not(unix), expect(unused_variables))]
pub fn around_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    #[cfg(unix)]
    // SAFETY: the three are safe functions that live as long as the program.
    unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
    }
}

/// The start of this thread's name, which libtest sets to the test's. Linux keeps 15 bytes.
pub fn name() -> Option<Text<15>> {
    #[cfg(target_os = "linux")]
    {
        let mut buffer = [0u8; 16];
        // SAFETY: `PR_GET_NAME` writes at most 16 bytes.
        unsafe { libc::prctl(libc::PR_GET_NAME, buffer.as_mut_ptr()) };
        let name = std::ffi::CStr::from_bytes_until_nul(&buffer)
            .ok()?
            .to_bytes();
        // A name that fills the buffer was most likely longer: let it show as cut off.
        Some(Text::concat(&[if name.len() == 15 {
            &buffer
        } else {
            name
        }]))
    }
    #[cfg(not(target_os = "linux"))]
    None
}
