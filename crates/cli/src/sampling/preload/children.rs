//! Tells the runner which thread started a process, so that the process gets that thread's owner.

use crate::events::Event;
use crate::process::Process;
use crate::thread::Thread;
use crate::{next, system};

fn tell_spawned(pid: usize) {
    let thread = Thread::get();
    if let Some(process) = Process::active().filter(|_| thread.owner.get() != 0) {
        process.tell(Event::Spawned {
            pid,
            tid: system::id(system::GETTID).unwrap_or(0),
            owner: thread.owner.get(),
            helper: thread.helper.get(),
        });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fork() -> usize {
    // SAFETY: the caller's promise is passed on.
    let pid = unsafe { next::fork() };
    if let Some(process) = Process::active().filter(|_| pid as i32 == 0) {
        let thread = Thread::get();
        let (owner, helper) = (thread.owner.take(), thread.helper.take());
        thread.restart();
        if thread.is_sampling.get() {
            Process::deactivate();
        } else {
            // SAFETY: a fork has only this thread.
            unsafe { process.begin_fork(owner, helper) };
        }
    }
    pid
}

macro_rules! spawning {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(out: usize, a: usize, b: usize, c: usize, d: usize, e: usize) -> usize {
            // The child can get ahead of the second report, and is then found through this one.
            tell_spawned(0);
            // SAFETY: the caller's promise is passed on, and on success `out` holds the child's id.
            unsafe {
                let error = next::$name(out, a, b, c, d, e);
                if error as i32 == 0 && out != 0 {
                    tell_spawned(*(out as *const u32) as usize);
                }
                error
            }
        }
    )*};
}

spawning!(posix_spawn posix_spawnp);

#[unsafe(no_mangle)]
unsafe extern "C" fn system(command: usize) -> usize {
    tell_spawned(0);
    // SAFETY: the caller's promise is passed on.
    unsafe { next::system(command) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: usize, mode: usize) -> usize {
    tell_spawned(0);
    // SAFETY: the caller's promise is passed on.
    unsafe { next::popen(command, mode) }
}
