//! What the kernel tells by a system call, and not in `/proc`.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use crate::system::Pid;

/// Whether two processes have one address space. Containers often forbid the question.
pub fn have_one_address_space(one: Pid, other: Pid) -> Option<bool> {
    const KCMP_VM: libc::c_long = 1;
    let [one, other, unused] = [one, other, 0].map(|number| number as libc::c_long);
    // SAFETY: the call takes no pointers.
    let order = unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, unused, unused) };
    (order >= 0).then_some(order == 0)
}

/// All of the machine's files in memory, segments and shared anonymous memory.
pub fn shared_on_machine() -> usize {
    // SAFETY: `sysinfo` is plain data, and the pointer is valid.
    let info = unsafe {
        let mut info: libc::sysinfo = std::mem::zeroed();
        libc::sysinfo(&mut info);
        info
    };
    (info.sharedram as usize).saturating_mul(info.mem_unit as usize)
}

/// The processor time of all of its threads so far.
pub fn processor_time(pid: Pid) -> Option<Duration> {
    let mut clock = 0;
    // SAFETY: `timespec` is plain data, and both pointers are valid.
    unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        let is_read = libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0;
        is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}

pub fn remove_segment(id: u64) -> bool {
    // SAFETY: this command takes no buffer.
    unsafe { libc::shmctl(id as libc::c_int, libc::IPC_RMID, std::ptr::null_mut()) == 0 }
}

/// The time since the machine started, which is how a process's start is given.
pub fn uptime() -> Duration {
    clock(ClockId::Boottime)
}

/// The time by the clock that stamps files, which lags by a few milliseconds.
pub fn file_time() -> SystemTime {
    SystemTime::UNIX_EPOCH + clock(ClockId::RealtimeCoarse)
}

/// What [`file_time`] was when the machine had been up for `time`.
pub fn file_time_at(time: Duration) -> SystemTime {
    const MOST_LAG: Duration = Duration::from_millis(10);
    file_time() - uptime().saturating_sub(time) - MOST_LAG
}

fn clock(id: ClockId) -> Duration {
    Duration::try_from(clock_gettime(id)).unwrap_or_default()
}
