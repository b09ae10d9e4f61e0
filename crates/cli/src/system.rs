//! The system calls behind starting, signalling and reaping.

use std::fs::File;
use std::io::{self, Read};
use std::mem::{offset_of, size_of, zeroed};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus};
use std::ptr;
use std::time::{Duration, SystemTime};

use libc::c_int;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::process as own;

pub type Pid = u32;

const ENDING: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
const OTHERS_PASSED_ON: [c_int; 3] = [libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM];

pub struct Signal {
    pub number: c_int,
    pub sender: Pid,
    /// The terminal's signals reach every process of the job by themselves.
    pub is_from_terminal: bool,
}

impl Signal {
    pub fn asks_to_end(&self) -> bool {
        ENDING.contains(&self.number)
    }
}

/// Signals as a file, which is also readable when a child has ended.
pub struct Signals(File);

impl Signals {
    /// Call it before any thread is spawned. What the caller of this program ignores, as `nohup`
    /// does, stays ignored.
    pub fn catch() -> io::Result<Self> {
        // SAFETY: both structs are plain data, and each call gets valid pointers or null.
        // The descriptor is new and has no other owner.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            let mut set = zeroed();
            libc::sigemptyset(&mut set);
            for number in ENDING
                .into_iter()
                .chain(OTHERS_PASSED_ON)
                // Under `ulimit -f`, making a large file in memory then fails, and kills no one.
                .chain([libc::SIGCHLD, libc::SIGXFSZ])
            {
                let mut action: libc::sigaction = zeroed();
                libc::sigaction(number, ptr::null(), &mut action);
                if action.sa_sigaction != libc::SIG_IGN {
                    libc::sigaddset(&mut set, number);
                }
            }
            libc::sigprocmask(libc::SIG_BLOCK, &set, ptr::null_mut());
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Self(File::from_raw_fd(fd))),
            }
        }
    }

    /// The next that has arrived, other than the end of a child.
    pub fn take(&mut self) -> Option<Signal> {
        use libc::signalfd_siginfo as Info;
        loop {
            let mut info = [0; size_of::<Info>()];
            self.0.read_exact(&mut info).ok()?;
            let field = |at: usize| c_int::from_ne_bytes(std::array::from_fn(|i| info[at + i]));
            let number = field(offset_of!(Info, ssi_signo));
            if number != libc::SIGCHLD && number != libc::SIGXFSZ {
                return Some(Signal {
                    number,
                    sender: field(offset_of!(Info, ssi_pid)) as Pid,
                    is_from_terminal: field(offset_of!(Info, ssi_code)) == libc::SI_KERNEL,
                });
            }
        }
    }

    /// Sleeps until there is a signal, or one of `pipes` has news. Says which of them have.
    pub fn wait(&self, pipes: &[BorrowedFd<'_>], longest: Duration) -> Vec<bool> {
        let all = pipes.iter().copied().chain([self.0.as_fd()]);
        let mut polled: Vec<_> = all
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        // An interruption is only an early return.
        let _ = poll(&mut polled, longest.try_into().ok().as_ref());
        polled.iter().map(|fd| !fd.revents().is_empty()).collect()
    }
}

fn unblock_signals() {
    // SAFETY: the set is plain data, and the pointers are valid or null.
    unsafe {
        let mut none = zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, ptr::null_mut());
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Outlives its parent, to stop the tests.
    Watcher,
    /// Dies with its parent.
    Cargo,
    /// Dies with its parent, and is the kernel's first choice if memory runs out after all.
    Test,
}

/// The calling thread must outlive the child.
pub fn spawn(command: &mut Command, role: Role) -> io::Result<Pid> {
    let parent = own::getpid();
    let prepare = move || {
        unblock_signals();
        if role != Role::Watcher {
            own::set_parent_process_death_signal(Some(own::Signal::KILL))?;
            if own::getppid() != Some(parent) {
                return Err(io::ErrorKind::Interrupted.into());
            }
        }
        if role == Role::Test {
            let file = rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty());
            let _ = file.and_then(|file| rustix::io::write(file, b"1000"));
        }
        Ok(())
    };
    // SAFETY: `prepare` makes system calls only, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
    Ok(command.spawn()?.id())
}

/// Orphans among the descendants become children of this process, where it can still find them.
pub fn adopt_orphans() {
    let _ = own::set_child_subreaper(Some(own::getpid()));
}

pub struct Exit {
    pub pid: Pid,
    pub status: ExitStatus,
    /// The most that it, or one descendant that it waited for, had resident. Files count too.
    pub peak_resident_bytes: usize,
    /// A page for each of their page faults. One in a file maps many pages.
    pub faulted_bytes: usize,
}

/// A child that has ended, if there is one.
pub fn reap() -> Option<Exit> {
    let mut status = 0;
    // SAFETY: `rusage` is plain data, and both pointers are valid.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = zeroed();
        (
            libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage),
            usage,
        )
    };
    (pid > 0).then(|| Exit {
        pid: pid as Pid,
        status: ExitStatus::from_raw(status),
        peak_resident_bytes: usage.ru_maxrss as usize * 1024,
        faulted_bytes: (usage.ru_minflt as usize).saturating_mul(rustix::param::page_size()),
    })
}

pub fn most_descriptors() -> usize {
    let limit = own::getrlimit(own::Resource::Nofile).current;
    limit
        .and_then(|limit| limit.try_into().ok())
        .unwrap_or(usize::MAX)
}

/// False also if it has gone.
pub fn is_in_other_group(pid: Pid) -> bool {
    let group =
        rustix::process::Pid::from_raw(pid as i32).map(|it| rustix::process::getpgid(Some(it)));
    group.is_some_and(|group| group.is_ok_and(|it| it != rustix::process::getpgrp()))
}

pub fn send(pid: Pid, signal: c_int) {
    let _ = try_send(pid, signal);
}

/// Any thread may take a signal that is sent to the process.
pub fn send_to_main_thread(pid: Pid, signal: c_int) {
    // SAFETY: the call takes no pointers.
    unsafe {
        libc::syscall(
            libc::SYS_tgkill,
            pid as libc::pid_t,
            pid as libc::pid_t,
            signal,
        )
    };
}

pub fn try_send(pid: Pid, signal: c_int) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    match unsafe { libc::kill(pid as libc::pid_t, signal) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn killed_by(signal: c_int) -> ExitStatus {
    ExitStatus::from_raw(signal)
}

/// Ends this process as another one ended.
pub fn end_like(status: ExitStatus) -> ! {
    const SIGNAL_STATUS_BASE: i32 = 128;
    let Some(signal) = status.signal() else {
        process::exit(status.code().unwrap_or(1));
    };
    // A dump of this process would replace the one that matters.
    let _ = own::set_dumpable_behavior(own::DumpableBehavior::NotDumpable);
    // SAFETY: the calls take no pointers, and the default action runs none of our code.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    unblock_signals();
    process::exit(SIGNAL_STATUS_BASE + signal)
}

/// As in `2030-01-31T23:59:59`, in local time or else in UTC.
pub fn timestamp(time: SystemTime, is_local: bool) -> String {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
    let seconds = since_epoch.unwrap_or_default().as_secs() as libc::time_t;
    let split = if is_local {
        libc::localtime_r
    } else {
        libc::gmtime_r
    };
    // SAFETY: `tm` is plain data, and both pointers are valid.
    let parts = unsafe {
        let mut parts: libc::tm = zeroed();
        split(&seconds, &mut parts);
        parts
    };
    let (year, month) = (parts.tm_year + 1900, parts.tm_mon + 1);
    format!(
        "{year}-{month:02}-{:02}T{:02}:{:02}:{:02}",
        parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec
    )
}
