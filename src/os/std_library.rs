//! What Rust's standard library does behind the allocator's back.

#![allow(unsafe_code)]

pub use system::{is_making_backtrace, is_shared};

#[cfg(target_os = "linux")]
mod system {
    use std::backtrace::Backtrace;
    use std::ffi::{c_int, c_void};
    use std::fmt::{self, Debug, Display};

    type Visit = extern "C" fn(*mut c_void, *mut c_void) -> c_int;
    type Print = fn(&Backtrace, &mut fmt::Formatter<'_>) -> fmt::Result;

    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: Visit, search: *mut c_void) -> c_int;
    }

    /// Whether std is a shared library, as under `-C prefer-dynamic`. What it allocates and frees
    /// there does not go through the global allocator.
    pub fn is_shared() -> bool {
        let file_of = |function| crate::os::thread::object_at(function).dli_fbase;
        file_of(std::process::id as _) != file_of(is_shared as _)
    }

    /// Whether a frame below the stack address `base` is capturing a backtrace or printing one.
    pub fn is_making_backtrace(base: usize) -> bool {
        // No walk shows its own frame, so an unwinder that is met belongs to a capture.
        let makers = [
            _Unwind_Backtrace as *const () as usize,
            <Backtrace as Display>::fmt as Print as usize,
            <Backtrace as Debug>::fmt as Print as usize,
        ];
        let mut found = false;
        walk(&mut |function, depth| {
            found = makers.contains(&function);
            !found && depth <= base
        });
        found
    }

    /// Gives `visit` each frame's function and stack pointer, until it returns false.
    #[cfg(all(
        target_pointer_width = "64",
        target_endian = "little",
        any(target_arch = "x86_64", target_arch = "aarch64")
    ))]
    fn walk(visit: &mut dyn FnMut(usize, usize) -> bool) {
        hostalloc_stacks::unwind::walk(|call| {
            visit(call.function().unwrap_or(0), call.stack_pointer)
        });
    }

    /// With the system's unwinder, which trusts the unwind tables.
    #[cfg(not(all(
        target_pointer_width = "64",
        target_endian = "little",
        any(target_arch = "x86_64", target_arch = "aarch64")
    )))]
    fn walk(mut visit: &mut dyn FnMut(usize, usize) -> bool) {
        const GO_ON: c_int = 0;
        const STOP: c_int = 4;

        unsafe extern "C" {
            fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
            fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
        }

        extern "C" fn each(frame: *mut c_void, visit: *mut c_void) -> c_int {
            // SAFETY: the unwinder passes a live frame, and the pointer that it was given below.
            let goes_on = unsafe {
                let visit = &mut *visit.cast::<&mut dyn FnMut(usize, usize) -> bool>();
                visit(_Unwind_GetRegionStart(frame), _Unwind_GetCFA(frame))
            };
            if goes_on { GO_ON } else { STOP }
        }

        // SAFETY: `each` does not unwind, and `visit` outlives the call.
        unsafe { _Unwind_Backtrace(each, (&raw mut visit).cast()) };
    }
}

#[cfg(all(windows, target_pointer_width = "64"))]
mod system {
    use std::alloc::{Layout, handle_alloc_error};
    use std::backtrace::Backtrace;
    use std::ffi::c_void;
    use std::fmt::{self, Debug, Display};
    use std::ptr;

    type Print = fn(&Backtrace, &mut fmt::Formatter<'_>) -> fmt::Result;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn RtlCaptureStackBackTrace(skip: u32, most: u32, to: *mut usize, hash: *mut u32) -> u16;
        /// An entry starts with its function's offset in the image.
        fn RtlLookupFunctionEntry(at: usize, image: *mut usize, cache: *mut c_void) -> *const u32;
    }

    /// Not known here.
    pub fn is_shared() -> bool {
        false
    }

    /// Whether a frame is capturing a backtrace or printing one, as std does when it gives up.
    pub fn is_making_backtrace(_base: usize) -> bool {
        const DEEPEST: u32 = 256;

        let makers = [
            Backtrace::capture as fn() -> Backtrace as usize,
            Backtrace::force_capture as fn() -> Backtrace as usize,
            <Backtrace as Display>::fmt as Print as usize,
            <Backtrace as Debug>::fmt as Print as usize,
            handle_alloc_error as fn(Layout) -> ! as usize,
        ];
        let mut addresses = [0; DEEPEST as usize];
        // SAFETY: the call writes at most `DEEPEST` addresses, and the hash is optional.
        let depth = unsafe {
            RtlCaptureStackBackTrace(0, DEEPEST, addresses.as_mut_ptr(), ptr::null_mut())
        };
        let returns = addresses[..depth.into()].iter();
        // A call that never returns may be the last instruction of its function.
        let mut functions = returns.filter_map(|address| function_around(address.wrapping_sub(1)));
        functions.any(|function| makers.contains(&function))
    }

    fn function_around(address: usize) -> Option<usize> {
        let mut image = 0;
        // SAFETY: the call writes only to `image`. An entry lasts as long as its code is loaded.
        let offset =
            unsafe { RtlLookupFunctionEntry(address, &mut image, ptr::null_mut()).as_ref() };
        offset.map(|&offset| image + offset as usize)
    }
}

/// Neither is known on other systems.
#[cfg(not(any(target_os = "linux", all(windows, target_pointer_width = "64"))))]
mod system {
    pub fn is_shared() -> bool {
        false
    }

    pub fn is_making_backtrace(_base: usize) -> bool {
        false
    }
}
