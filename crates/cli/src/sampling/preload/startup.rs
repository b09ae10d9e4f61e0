//! A process's start and end, and the cases in which the sampler steps aside.
//!
//! All that needs a file happens at the start, before a test can forbid it.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8};

use hostalloc_stacks::unwind::Module;
use hostalloc_stacks::weak_symbol;

use crate::events::{Event, LEAST_ADDRESS_SPACE, LONGEST_PATH, RING_VARIABLE, Ring, aside};
use crate::process::Process;
use crate::thread::Thread;
use crate::{marks, next, ring, sample, system, threads};

const NOT_STARTED: u8 = 0;
const STARTING: u8 = 1;
const STARTED: u8 = 2;
static PHASE: AtomicU8 = AtomicU8::new(NOT_STARTED);
/// Under Memcheck, owners are still followed.
static TAKES_SAMPLES: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    static environ: *const *const c_char;
    safe fn getauxval(kind: usize) -> usize;
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = at_start;
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

extern "C" fn at_start() {
    next::resolve();
    start();
}

pub enum Idle {
    ForNow,
    ForGood,
}

pub fn sampling() -> Result<&'static Process, Idle> {
    start();
    match Process::active().filter(|_| TAKES_SAMPLES.load(Relaxed)) {
        Some(process) => Ok(process),
        None if PHASE.load(Acquire) == STARTED => Err(Idle::ForGood),
        None => Err(Idle::ForNow),
    }
}

/// The constructors of other libraries run before ours, so their first call starts the sampler.
#[inline(always)]
pub fn start() {
    if PHASE.load(Acquire) == NOT_STARTED {
        start_once();
    }
}

#[cold]
#[inline(never)]
fn start_once() {
    // SAFETY: the C library sets it once it is ready.
    let is_ready = !unsafe { environ }.is_null();
    let begin = || PHASE.compare_exchange(NOT_STARTED, STARTING, Acquire, Relaxed);
    if is_ready && begin().is_ok() {
        open_ring().and_then(join);
        PHASE.store(STARTED, Release);
    }
}

/// A sanitizer that is still starting must not be called, so this uses nothing of the C library's.
fn variable(name: &str) -> Option<*const [u8]> {
    // SAFETY: the list ends with null, and each entry with a zero, which the result includes. The
    // reads are volatile so that they do not become a call of `strlen`.
    unsafe {
        environ.as_ref()?;
        let entries = (0..).map(|index| *environ.add(index));
        entries.take_while(|it| !it.is_null()).find_map(|entry| {
            let byte = |at: usize| entry.cast::<u8>().add(at).read_volatile();
            let mut wanted = name.bytes().chain([b'=']).enumerate();
            let value = wanted
                .all(|(at, it)| byte(at) == it)
                .then_some(name.len() + 1)?;
            let len = (value..).take_while(|&at| byte(at) != 0).count();
            Some(core::ptr::slice_from_raw_parts(
                entry.add(value).cast(),
                len + 1,
            ))
        })
    }
}

fn text_of(name: &str) -> Option<&'static [u8]> {
    // SAFETY: nothing changes the environment while the sampler starts.
    unsafe { variable(name)?.as_ref() }
}

fn open_ring() -> Option<&'static Ring> {
    let value = text_of(RING_VARIABLE)?;
    let (token, path) = value.split_at_checked(value.iter().position(|&it| it == b':')?)?;
    let token = token.iter().fold(0u64, |all, digit| {
        all.wrapping_mul(10).wrapping_add((digit & 0xf).into())
    });
    // SAFETY: the value's only zero is at its end. Any bytes are a valid `Ring`, and the mapping
    // stays unless it is another's.
    unsafe {
        let path = CStr::from_bytes_with_nul_unchecked(path.get(1..)?);
        let start = system::map_file(path, size_of::<Ring>())?;
        let ring = &*(start as *const Ring);
        if ring.token.load(Relaxed) != token {
            system::unmap(start, size_of::<Ring>());
            return None;
        }
        Some(ring)
    }
}

fn join(ring: &'static Ring) -> Option<()> {
    const AT_PAGESZ: usize = 6;

    if has_inherited_a_filter(ring) {
        hide_ring();
        return None;
    }
    let preloaded = text_of("LD_PRELOAD").unwrap_or_default();
    let is_under = |tool: &[u8]| preloaded.windows(tool.len()).any(|it| it.iter().eq(tool));
    // The tools that look for races would find some in the ring.
    let reason = if weak_symbol!("__sanitizer_set_report_path") != 0 {
        Some(aside::SANITIZER)
    } else if is_under(b"/vgpreload_helgrind") || is_under(b"/vgpreload_drd") {
        Some(aside::VALGRIND)
    } else if system::limit(system::RLIMIT_AS) < LEAST_ADDRESS_SPACE {
        Some(aside::ADDRESS_SPACE)
    } else {
        None
    };
    if let Some(reason) = reason {
        step_aside(ring, reason);
        return None;
    }

    next::resolve();
    // SAFETY: nothing has called `dlopen` yet, since that allocates and so comes here first.
    unsafe { Module::remember_startup() };
    system::PAGE.fetch_max(getauxval(AT_PAGESZ), Relaxed);
    let process = Process::create(ring)?;
    let pid = process.pid.load(Relaxed);
    Thread::get().is_main.set(true);
    Thread::get().start_with_wide_gap(process);
    process.with_scratch(|scratch| {
        let path = system::executable(&mut scratch.bytes);
        let is_harness = claim_harness(ring, pid as u32, path) && threads::prepare();
        process.is_harness.store(is_harness, Relaxed);
        let (parent, is_harness) = (system::id(system::GETPPID).unwrap_or(0), is_harness.into());
        process.tell_with(
            Event::Started {
                pid,
                parent,
                is_harness,
            },
            path,
        );
    });
    // These replace `malloc` wherever it is defined. Callgrind does not.
    let tools: [&[u8]; 3] = [
        b"/vgpreload_memcheck",
        b"/vgpreload_massif",
        b"/vgpreload_dhat",
    ];
    if tools.into_iter().any(is_under) {
        let reason = aside::VALGRIND;
        process.tell(Event::SteppedAside { reason });
    } else {
        TAKES_SAMPLES.store(true, Relaxed);
        marks::ARE_SET.store(ring.start_mark[0].load(Relaxed) != 0, Relaxed);
    }
    if has_own_operator_new() {
        let reason = aside::OWN_OPERATOR_NEW;
        process.tell(Event::SteppedAside { reason });
    }
    process.activate();
    Some(())
}

#[inline(never)]
fn step_aside(ring: &Ring, reason: usize) {
    // A static, since clearing a buffer would call the sanitizer's `memset`.
    static mut PATH: [u8; LONGEST_PATH] = [0; LONGEST_PATH];
    let buffer = &raw mut PATH;
    // SAFETY: a process comes here once, and nothing else has the ring.
    unsafe {
        let path = system::executable(&mut *buffer);
        ring::push(ring, 0, Event::SteppedAside { reason }, path);
        system::unmap(core::ptr::from_ref(ring) as usize, size_of::<Ring>());
    }
}

/// Whether the library that has the next `malloc`, such as jemalloc, also has `operator new`.
fn has_own_operator_new() -> bool {
    let (new, malloc) = (weak_symbol!("_Znwm"), next::malloc::ADDRESS.load(Relaxed));
    // SAFETY: a library that was loaded at the start stays loaded.
    unsafe { Module::at(malloc.addr()) }.is_some_and(|module| module.code.contains(&new))
}

/// The first process to run the test binary is the harness. A later one is some test's child.
fn claim_harness(ring: &Ring, pid: u32, path: &[u8]) -> bool {
    let wanted = ring.harness_path.iter().map(|byte| byte.load(Relaxed));
    !path.is_empty()
        && wanted
            .take_while(|&byte| byte != 0)
            .eq(path.iter().copied())
        && (ring.harness_pid.compare_exchange(0, pid, Relaxed, Relaxed))
            .err()
            .is_none_or(|first| first == pid)
}

extern "C" fn at_exit() {
    // A child of `vfork` has its parent's state.
    let is_own = |process: &&Process| system::id(system::GETPID) == Some(process.pid.load(Relaxed));
    if let Some(process) = Process::active().filter(is_own) {
        sample::measure_live(process, 0);
        process.tell(Event::Exited {});
        Process::deactivate();
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _exit(status: usize) -> usize {
    at_exit();
    // SAFETY: the call takes no pointer.
    unsafe { next::_exit(status) }
}

/// A program that this one starts inherits its filter, and must not try to open the ring.
fn hide_ring() {
    if let Some(value) = variable(RING_VARIABLE) {
        // SAFETY: the runner's variable lies in writable memory, and has at least its zero.
        unsafe { value.cast::<u8>().cast_mut().write_volatile(0) };
    }
}

/// Whether it has a filter from a program that had copied the environment beforehand.
fn has_inherited_a_filter(ring: &Ring) -> bool {
    let is_listed = |call| {
        system::id(call)
            .is_some_and(|pid| ring.confined[pid % ring.confined.len()].load(Relaxed) == pid as u32)
    };
    ring.confined.iter().any(|pid| pid.load(Relaxed) != 0)
        && (is_listed(system::GETPID) || is_listed(system::GETPPID))
}

/// Sees a seccomp filter coming, and the name that older Rust gives a thread.
#[unsafe(no_mangle)]
unsafe extern "C" fn prctl(option: usize, a: usize, b: usize, c: usize, d: usize) -> usize {
    const PR_SET_NAME: u32 = 15;
    const PR_SET_SECCOMP: u32 = 22;
    const PR_SET_NO_NEW_PRIVS: u32 = 38;

    // A filter may forbid any system call. Libraries install one directly, but must first ask for
    // no new privileges.
    if let PR_SET_SECCOMP | PR_SET_NO_NEW_PRIVS = option as u32 {
        start();
        if let Some(process) = Process::active() {
            let (reason, pid) = (aside::SECCOMP, process.pid.load(Relaxed));
            process.tell(Event::SteppedAside { reason });
            let confined = &process.ring().confined;
            confined[pid % confined.len()].store(pid as u32, Relaxed);
            Process::deactivate();
        }
        marks::ARE_SET.store(false, Relaxed);
        system::IS_CONFINED.store(true, Relaxed);
        hide_ring();
    }
    // SAFETY: the caller's promise is passed on, and the kernel has accepted the name.
    unsafe {
        let result = next::prctl(option, a, b, c, d);
        if option as u32 == PR_SET_NAME && result as i32 == 0 {
            threads::note_name(a);
        }
        result
    }
}

/// gcc's AddressSanitizer asks for this before it checks that it was the first library loaded.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
