//! The guest's cgroups: `/ci`, which holds `/ci/job` and `/ci/sibling`.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{ptr, thread};

pub const PARENT: &str = "/ci";
pub const JOB: &str = "/ci/job";
pub const SIBLING: &str = "/ci/sibling";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

/// The three cgroups, removed when this is dropped.
pub struct Tree(Version);

impl Tree {
    pub fn new(version: Version) -> Self {
        let tree = Self(version);
        for level in [JOB, SIBLING] {
            fs::create_dir_all(tree.folder(level)).unwrap();
        }
        if version == Version::V2 {
            tree.write("", "cgroup.subtree_control", "+memory");
            tree.write(PARENT, "cgroup.subtree_control", "+memory");
        }
        tree
    }

    /// The file that holds the limit at which the kernel kills.
    pub fn hard_limit_file(&self) -> &'static str {
        match self.0 {
            Version::V1 => "memory.limit_in_bytes",
            Version::V2 => "memory.max",
        }
    }

    pub fn write(&self, level: &str, file: &str, value: &str) {
        fs::write(format!("{}/{file}", self.folder(level)), value).unwrap();
    }

    /// Whether the kernel has held the job back at its `memory.high`.
    pub fn was_throttled(&self) -> bool {
        self.0 == Version::V2 && counter(&(self.folder(JOB) + "/memory.events"), "high") > 0
    }

    /// What the kernel charges to the job, less its page cache.
    pub fn held_by_job(&self) -> usize {
        let (usage, cache) = match self.0 {
            Version::V1 => (
                "usage_in_bytes",
                ["total_active_file", "total_inactive_file"],
            ),
            Version::V2 => ("current", ["active_file", "inactive_file"]),
        };
        let read = |file, key| counter(&format!("{}/memory.{file}", self.folder(JOB)), key);
        (read(usage, "") - read("stat", cache[0]) - read("stat", cache[1])) as usize
    }

    pub fn signal_job(&self, signal: i32) {
        let members = fs::read_to_string(self.folder(JOB) + "/cgroup.procs").unwrap();
        for pid in members.lines() {
            // SAFETY: the call takes no pointers.
            unsafe { libc::kill(pid.parse().unwrap(), signal) };
        }
    }

    /// A command that starts in the cgroup `level`.
    pub fn command(&self, level: &str, program: &str) -> Command {
        let members = File::create(self.folder(level) + "/cgroup.procs").unwrap();
        let mut command = Command::new(program);
        // SAFETY: the closure only writes to an open file.
        unsafe { command.pre_exec(move || (&members).write_all(b"0")) };
        command
    }

    /// Gives `command` a container's view, in which its own cgroup is the root.
    pub fn contain(&self, command: &mut Command) {
        let mount_point = CString::new(self.folder("")).unwrap();
        let (kind, options) = match self.0 {
            Version::V1 => (c"cgroup", c"memory"),
            Version::V2 => (c"cgroup2", c""),
        };
        let enter = move || {
            let (at, kind, options) = (mount_point.as_ptr(), kind.as_ptr(), options.as_ptr());
            // SAFETY: every pointer is to a C string that outlives the call.
            let entered = unsafe {
                libc::unshare(libc::CLONE_NEWCGROUP | libc::CLONE_NEWNS) == 0
                    && libc::umount2(at, libc::MNT_DETACH) == 0
                    && libc::mount(ptr::null(), at, kind, 0, options.cast()) == 0
            };
            entered.then_some(()).ok_or_else(io::Error::last_os_error)
        };
        // SAFETY: the closure makes only system calls.
        unsafe { command.pre_exec(enter) };
    }

    pub fn folder(&self, level: &str) -> String {
        match self.0 {
            Version::V1 => format!("/sys/fs/cgroup/memory{level}"),
            Version::V2 => format!("/sys/fs/cgroup{level}"),
        }
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(30);
        for level in [JOB, SIBLING, PARENT] {
            // The orphans of a killed process may still be on their way out.
            while let Err(error) = fs::remove_dir(self.folder(level)) {
                assert!(Instant::now() < deadline, "{level}: {error}");
                thread::sleep(Duration::from_millis(50));
            }
        }
    }
}

/// How many processes the OOM killer has ended since boot, in any cgroup.
pub fn oom_kills() -> u64 {
    counter("/proc/vmstat", "oom_kill ")
}

pub fn counter(path: &str, key: &str) -> u64 {
    let text = fs::read_to_string(path).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(key));
    value.unwrap().trim().parse().unwrap()
}
