//! Finds out whether std gave up on a null, or the test handled it.
//!
//! Stable Rust has no hook for that. But std gives up by aborting inside `handle_alloc_error`, so a
//! handler of `SIGABRT` can find that function on the stack of the thread that got the null.

#![allow(unsafe_code)]

pub use system::{is_giving_up, watch};

#[cfg(target_os = "linux")]
mod system {
    use std::alloc::{Layout, handle_alloc_error};
    use std::cell::Cell;
    use std::ffi::{c_int, c_void};
    use std::sync::{Once, OnceLock};
    use std::{mem, ptr};

    use crate::allocator::channel::{Posted, inherited};
    use crate::os::memory;

    thread_local! {
        static LATEST: Cell<Option<Posted>> = const { Cell::new(None) };
    }
    static INSTALLED: Once = Once::new();
    static EARLIER_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

    /// Has `null` posted as fatal if std gives up on this thread before it gets another.
    pub fn watch(null: Posted) {
        LATEST.set(Some(null));
        // Not sooner, so that a test which is never refused runs with its own handlers alone.
        INSTALLED.call_once(|| {
            // SAFETY: zeros are a valid `sigaction`, and the handler has the type that one without
            // `SA_SIGINFO` must have.
            unsafe {
                let (mut ours, mut earlier): (libc::sigaction, _) = mem::zeroed();
                libc::sigaction(libc::SIGABRT, ptr::null(), &mut earlier);
                EARLIER_ACTION.get_or_init(|| earlier);
                ours.sa_sigaction = on_abort as extern "C" fn(c_int) as usize;
                libc::sigaction(libc::SIGABRT, &ours, ptr::null_mut());
            }
        });
    }

    /// As after a stack overflow. That stack has no room for the unwinder.
    fn is_on_signal_stack() -> bool {
        // SAFETY: zeros are a valid `stack_t`, and the call writes only to it.
        unsafe {
            let mut stack: libc::stack_t = mem::zeroed();
            libc::sigaltstack(ptr::null(), &mut stack);
            stack.ss_flags & libc::SS_ONSTACK != 0
        }
    }

    extern "C" fn on_abort(signal: c_int) {
        if !is_on_signal_stack() {
            is_giving_up();
        }
        let earlier = EARLIER_ACTION.wait();
        // SAFETY: `earlier` came from the system. The signal is blocked until this handler returns,
        // and then meets the action that it would have met without us.
        unsafe {
            libc::sigaction(signal, earlier, ptr::null_mut());
            libc::raise(signal);
        }
    }

    /// Whether this thread is on its way to abort over a null that was posted, which then counts as
    /// fatal. What std allocates meanwhile is for its message and backtrace.
    pub fn is_giving_up() -> bool {
        static FIRST: Once = Once::new();

        let Some(null) = LATEST.get().filter(|_| is_in_handle_alloc_error()) else {
            return false;
        };
        if let Some(channel) = inherited() {
            // Other threads wait here, so that none aborts before the message is whole.
            FIRST.call_once(|| {
                channel.fatal_null.write(bytemuck::bytes_of(&null));
                // The present size stands in for the peak, which cannot be read without allocating.
                channel.note_end(memory::resident_bytes().unwrap_or(0));
            });
        }
        true
    }

    fn is_in_handle_alloc_error() -> bool {
        const GO_ON: c_int = 0;
        const STOP: c_int = 4;
        type Visit = extern "C" fn(*mut c_void, *mut c_void) -> c_int;
        unsafe extern "C" {
            fn _Unwind_Backtrace(visit: Visit, found: *mut c_void) -> c_int;
            fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
        }

        extern "C" fn visit(frame: *mut c_void, found: *mut c_void) -> c_int {
            // SAFETY: the unwinder passes a live frame.
            let function = unsafe { _Unwind_GetRegionStart(frame) };
            if function != handle_alloc_error as fn(Layout) -> ! as usize {
                return GO_ON;
            }
            // SAFETY: `found` points to the `bool` below.
            unsafe { found.cast::<bool>().write(true) };
            STOP
        }

        let mut found = false;
        // SAFETY: `visit` does not unwind, and `found` outlives the call.
        unsafe { _Unwind_Backtrace(visit, (&raw mut found).cast()) };
        found
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn watch(_: crate::allocator::channel::Posted) {}

    /// Cannot be known here.
    pub fn is_giving_up() -> bool {
        false
    }
}
