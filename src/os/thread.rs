//! Threads and forks, through pthreads: inside an allocator, `thread::current()` and thread-locals
//! with destructors can abort.

#![allow(unsafe_code)]

use std::ffi::c_void;

#[cfg(windows)]
use windows_sys::Win32::System::Threading as windows;

use super::Text;

/// Calls a function as each thread that asked for it ends.
pub struct ExitHook {
    #[cfg(unix)]
    key: libc::pthread_key_t,
    #[cfg(windows)]
    key: u32,
    hook: fn(),
}

impl ExitHook {
    #[cfg(unix)]
    pub fn new(hook: fn()) -> Option<Self> {
        /// # Safety
        /// `armed` is what `arm` stored.
        unsafe extern "C" fn call(armed: *mut c_void) {
            // SAFETY: only `arm` stores a value, and that lasts for good.
            unsafe { ((*armed.cast::<ExitHook>()).hook)() }
        }
        #[cfg(target_os = "linux")]
        keep_this_library_loaded();
        let mut key = 0;
        // SAFETY: `key` is writable.
        (unsafe { libc::pthread_key_create(&mut key, Some(call)) } == 0)
            .then_some(Self { key, hook })
    }

    #[cfg(windows)]
    pub fn new(hook: fn()) -> Option<Self> {
        /// # Safety
        /// `armed` is null, or what `arm` stored.
        unsafe extern "system" fn call(armed: *const c_void) {
            // SAFETY: the value is null or what `arm` stored, which lasts for good.
            if let Some(armed) = unsafe { armed.cast::<ExitHook>().as_ref() } {
                (armed.hook)()
            }
        }
        // SAFETY: `call` lives as long as the program.
        let key = unsafe { windows::FlsAlloc(Some(call)) };
        (key != windows::FLS_OUT_OF_INDEXES).then_some(Self { key, hook })
    }

    /// Asks for the call on this thread, and says whether it will come.
    pub fn arm(&'static self) -> bool {
        let armed = std::ptr::from_ref(self).cast();
        #[cfg(unix)]
        // SAFETY: the key is never deleted.
        return unsafe { libc::pthread_setspecific(self.key, armed) == 0 };
        #[cfg(windows)]
        // SAFETY: likewise.
        return unsafe { windows::FlsSetValue(self.key, armed) != 0 };
    }
}

/// If this code is in a shared library, makes `dlclose` leave it mapped: a thread that ends later
/// still calls its hook.
#[cfg(target_os = "linux")]
fn keep_this_library_loaded() {
    let own = object_at(keep_this_library_loaded as _);
    // SAFETY: `getauxval` has no preconditions.
    let program = object_at(unsafe { libc::getauxval(libc::AT_PHDR) } as _);
    if own.dli_fbase != program.dli_fbase && !own.dli_fname.is_null() {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: the name is the loader's own C string, and nothing new is loaded.
        unsafe { libc::dlopen(own.dli_fname, flags) };
    }
}

/// The program or shared library that holds `address`. All zeros if none is known.
#[cfg(target_os = "linux")]
pub(super) fn object_at(address: *const c_void) -> libc::Dl_info {
    // SAFETY: zeros are a valid `Dl_info`, and `dladdr` writes only to that.
    unsafe {
        let mut info = std::mem::zeroed();
        libc::dladdr(address, &mut info);
        info
    }
}

/// Whether the main thread has ended, and so has every other but the caller. Only Linux tells.
///
/// It opens no file, since a test may be counting its descriptors meanwhile.
#[cfg(feature = "device")]
pub fn is_last() -> bool {
    #[cfg(target_os = "linux")]
    {
        use std::{fs, os::unix::fs::MetadataExt};

        // A main thread that has ended has no program any more, but is still listed as a task.
        // The folder has two links of its own, and one for each task.
        fs::exists("/proc/self/exe").is_ok_and(|exists| !exists)
            && fs::metadata("/proc/self/task").is_ok_and(|tasks| tasks.nlink() == 4)
    }
    #[cfg(not(target_os = "linux"))]
    false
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
    #[cfg(windows)]
    {
        let mut wide = std::ptr::null_mut();
        // SAFETY: on success `wide` is a string that ends with a zero, and is ours to free.
        let name = unsafe {
            if windows::GetThreadDescription(windows::GetCurrentThread(), &mut wide) < 0 {
                return None;
            }
            let units = (0..).map(|at| *wide.add(at)).take_while(|&unit| unit != 0);
            let name = Text::from_utf16(units);
            windows_sys::Win32::Foundation::LocalFree(wide.cast());
            name
        };
        (!name.as_bytes().is_empty()).then_some(name)
    }
    #[cfg(not(any(target_os = "linux", windows)))]
    None
}
