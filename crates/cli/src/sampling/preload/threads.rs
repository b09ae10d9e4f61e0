//! In a libtest binary, each thread that the main one starts is an owner. The threads that an owner
//! starts are its helpers. In any other process these calls are only forwarded.

use core::arch::naked_asm;
use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::events::Event;
use crate::process::Process;
use crate::thread::Thread;
use crate::{next, sample, startup};

/// Its destructor is how a thread's end is seen, however the thread ends.
static END_KEY: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    fn pthread_key_create(key: *mut u32, destructor: extern "C" fn(usize)) -> i32;
    safe fn pthread_setspecific(key: u32, value: usize) -> i32;
    safe fn pthread_self() -> usize;
}

/// What threads that have been created, but have not yet run, will need.
#[repr(C)]
pub struct Handovers([Handover; 4096]);

#[repr(C)]
struct Handover {
    /// Zero while the entry is free.
    routine: AtomicUsize,
    argument: AtomicUsize,
    owner: AtomicUsize,
    helper: AtomicUsize,
}

/// Says whether the ends of threads can be seen.
pub fn prepare() -> bool {
    // SAFETY: the key is writable.
    unsafe { pthread_key_create(END_KEY.as_ptr(), at_end) == 0 }
}

fn harness() -> Option<&'static Process> {
    Process::active().filter(|process| process.is_harness.load(Relaxed))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    out: usize,
    attributes: usize,
    routine: usize,
    argument: usize,
) -> usize {
    startup::start();
    let thread = Thread::get();
    let is_followed = routine != 0 && (thread.is_main.get() || thread.owner.get() != 0);
    let claimed = harness().filter(|_| is_followed).and_then(|process| {
        let claim = |it: &&Handover| {
            it.routine
                .compare_exchange(0, routine, Acquire, Relaxed)
                .is_ok()
        };
        Some((process, process.handovers.0.iter().find(claim)?))
    });
    let Some((process, handover)) = claimed else {
        // SAFETY: the caller's promise is passed on.
        return unsafe { next::pthread_create(out, attributes, routine, argument) };
    };
    let (owner, helper) = match thread.owner.get() {
        0 => (process.new_owner(), 0),
        owner => (owner, process.last_helper.fetch_add(1, Relaxed) + 1),
    };
    if helper == 0 {
        process.tell(Event::Began { owner, routine });
    }
    handover.argument.store(argument, Relaxed);
    handover.owner.store(owner, Relaxed);
    handover.helper.store(helper, Relaxed);
    let (entry, address) = (enter as *const () as usize, &raw const *handover as usize);
    // SAFETY: the caller's promise is passed on, and `enter` takes a handover.
    let error = unsafe { next::pthread_create(out, attributes, entry, address) };
    if error as i32 != 0 {
        handover.routine.store(0, Release);
        if helper == 0 {
            process.tell(Event::Ended { owner });
        }
    }
    error
}

/// Jumps to the thread's own routine, so that no frame of ours shows in its backtraces.
#[unsafe(naked)]
unsafe extern "C" fn enter(handover: &Handover) -> usize {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("endbr64", "push rax", "call {}", "pop rcx", "mov rdi, rdx", "jmp rax", sym begin);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("stp x29, x30, [sp, -16]!", "bl {}", "ldp x29, x30, [sp], 16", "mov x16, x0",
        "mov x0, x1", "br x16", sym begin);
}

#[repr(C)]
struct Entry {
    routine: usize,
    argument: usize,
}

extern "C" fn begin(handover: &Handover) -> Entry {
    let thread = Thread::get();
    thread.owner.set(handover.owner.load(Relaxed));
    thread.helper.set(handover.helper.load(Relaxed));
    let last_sample = Process::active().map_or(0, Process::last_sample);
    thread.sample_at_start.set(last_sample);
    pthread_setspecific(END_KEY.load(Relaxed), 1);
    let argument = handover.argument.load(Relaxed);
    let routine = handover.routine.swap(0, Release);
    Entry { routine, argument }
}

extern "C" fn at_end(_: usize) {
    let thread = Thread::get();
    // The destructors of other keys free memory too, so this one waits for their second round.
    if !thread.has_put_off_its_end.replace(true) {
        pthread_setspecific(END_KEY.load(Relaxed), 1);
    } else if let Some(process) = harness() {
        match (thread.owner.get(), thread.helper.get()) {
            (owner, 0) => {
                sample::measure_live(process, thread.sample_at_start.get());
                process.tell(Event::Ended { owner });
            }
            (owner, helper) => process.tell(Event::HelperEnded { owner, helper }),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_setname_np(thread: usize, name: usize) -> usize {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        if harness().is_some() && thread == pthread_self() {
            note_name(name);
        }
        next::pthread_setname_np(thread, name)
    }
}

/// # Safety
/// `name` is null or a C string.
pub unsafe fn note_name(name: usize) {
    const LONGEST_NAME: usize = 15;

    let thread = Thread::get();
    let owner = thread.owner.get();
    if let Some(process) = harness().filter(|_| owner != 0 && thread.helper.get() == 0 && name != 0)
    {
        // SAFETY: the caller's promise.
        let name = unsafe { CStr::from_ptr(name as *const c_char) }.to_bytes();
        let name = name.get(..LONGEST_NAME).unwrap_or(name);
        process.tell_with(Event::Named { owner }, name);
    }
}
