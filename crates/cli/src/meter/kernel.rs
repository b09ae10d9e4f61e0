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

/// The time by the clock that stamps files, which lags by a few milliseconds.
pub fn file_time() -> SystemTime {
    SystemTime::UNIX_EPOCH + clock(ClockId::RealtimeCoarse)
}

/// What [`file_time`] was when the machine had been up for `uptime`.
pub fn file_time_at(uptime: Duration) -> SystemTime {
    const MOST_LAG: Duration = Duration::from_millis(10);
    file_time() - clock(ClockId::Boottime).saturating_sub(uptime) - MOST_LAG
}

fn clock(id: ClockId) -> Duration {
    Duration::try_from(clock_gettime(id)).unwrap_or_default()
}
