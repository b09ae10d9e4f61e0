//! The definitions that ours stand in front of.
//!
//! Every argument and result is a word, whatever C calls it, and is passed on as it came.

use core::ffi::{CStr, c_char};
use core::mem::transmute;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU8};

use hostalloc_stacks::unwind::syscall;
use hostalloc_stacks::weak_symbol;

use crate::system::{AT_FDCWD, MMAP, MREMAP, MUNMAP, OPENAT};

const RTLD_NEXT: isize = -1;
pub const FAILED: usize = usize::MAX;
const ENOMEM: usize = 12;

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> *mut ();
    safe fn __errno_location() -> *mut i32;
}

/// `$early` is the result while `dlsym` is still at work. Before glibc 2.34 it allocates, and copes
/// with null.
macro_rules! functions {
    ($($name:ident($($argument:ident),*) $early:expr;)*) => {
        $(pub mod $name {
            use super::*;

            pub static ADDRESS: AtomicPtr<()> = AtomicPtr::new(first_call as *mut ());

            unsafe extern "C" fn first_call($($argument: usize),*) -> usize {
                resolve();
                match ADDRESS.load(Relaxed) == first_call as *mut () {
                    true => $early,
                    // SAFETY: the caller's promise is passed on.
                    false => unsafe { $name($($argument),*) },
                }
            }
        }

        /// # Safety
        /// As for the C function.
        #[inline(always)]
        pub unsafe fn $name($($argument: usize),*) -> usize {
            type Function = unsafe extern "C" fn($($argument: usize),*) -> usize;
            // SAFETY: the address is that of a function with these arguments.
            unsafe { transmute::<*mut (), Function>($name::ADDRESS.load(Relaxed))($($argument),*) }
        })*

        fn look_up_all() {
            $(look_up(concat!(stringify!($name), "\0"), &$name::ADDRESS);)*
        }
    };
}

functions! {
    free(block) 0;
    malloc(bytes) 0;
    calloc(count, each) 0;
    realloc(block, bytes) 0;
    memalign(align, bytes) 0;
    aligned_alloc(align, bytes) 0;
    posix_memalign(out, align, bytes) ENOMEM;
    valloc(bytes) 0;
    // Another allocator may map memory while `dlsym` waits for it.
    mmap(a, b, c, d, e, f) directly(MMAP, [a, b, c, d, e, f]);
    munmap(a, b) directly(MUNMAP, [a, b, 0, 0, 0, 0]);
    mremap(a, b, c, d, e) directly(MREMAP, [a, b, c, d, e, 0]);
    open64(path, flags, mode) directly(OPENAT, [AT_FDCWD, path, flags, mode, 0, 0]);
    write(file, start, len) FAILED;
    writev(file, parts, count) FAILED;
    send(file, start, len, flags) FAILED;
    prctl(option, a, b, c, d) FAILED;
    pthread_create(out, attributes, routine, argument) ENOMEM;
    pthread_setname_np(thread, name) ENOMEM;
    fork() FAILED;
    posix_spawn(out, path, actions, attributes, arguments, environment) ENOMEM;
    posix_spawnp(out, path, actions, attributes, arguments, environment) ENOMEM;
    system(command) FAILED;
    popen(command, mode) 0;
    _exit(status) 0;
}

/// Finds them all at once, since `dlsym` may not be called in a signal handler or a fork. The first
/// call comes before the program has a second thread.
#[cold]
pub fn resolve() {
    static HAS_BEGUN: AtomicU8 = AtomicU8::new(0);
    if HAS_BEGUN.swap(1, Acquire) == 0 {
        look_up_all();
        prefer_current_spawn(c"posix_spawn", &posix_spawn::ADDRESS);
        prefer_current_spawn(c"posix_spawnp", &posix_spawnp::ADDRESS);
    }
}

fn look_up(terminated_name: &str, address: &AtomicPtr<()>) {
    // musl may not have that name, and a search that fails would show in the program's `dlerror`.
    let is_musl = weak_symbol!("gnu_get_libc_version") == 0;
    let terminated_name = match is_musl && core::ptr::eq(address, &open64::ADDRESS) {
        true => "open\0",
        false => terminated_name,
    };
    // SAFETY: the name ends in a zero.
    let found = unsafe { dlsym(RTLD_NEXT, terminated_name.as_ptr().cast()) };
    if !found.is_null() {
        address.store(found, Release);
    }
}

/// Before glibc 2.36 `dlsym` finds the oldest version, which hands a file that is no program to the
/// shell.
fn prefer_current_spawn(name: &CStr, address: &AtomicPtr<()>) {
    type Find = unsafe extern "C" fn(isize, *const c_char, *const c_char) -> *mut ();

    let dlvsym = weak_symbol!("dlvsym");
    if cfg!(target_arch = "x86_64") && dlvsym != 0 {
        // SAFETY: that is `dlvsym`'s type, and the names are C strings.
        let find = |version: &CStr| unsafe {
            transmute::<usize, Find>(dlvsym)(RTLD_NEXT, name.as_ptr(), version.as_ptr())
        };
        let (oldest, current) = (find(c"GLIBC_2.2.5"), find(c"GLIBC_2.15"));
        if address.load(Relaxed) == oldest && !current.is_null() {
            address.store(current, Release);
        }
    }
}

fn directly(number: usize, arguments: [usize; 6]) -> usize {
    // SAFETY: this is the call that the program asked for, and `errno` is the thread's own.
    unsafe {
        let result = syscall(number, arguments);
        if result < 0 {
            *__errno_location() = -result as i32;
        }
        result.max(-1) as usize
    }
}
