//! Child processes, for tests that need their own settings, driver or pool.

#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Output};
use std::{env, thread};

use hostalloc::PinnedBuffer;
use hostalloc::copy::Options;

use crate::child;

/// What the runner sets.
pub const WATCHED: &str = "__HOSTALLOC_WATCHED";
const IN_CHILD: &str = "DEVICE_TEST_CHILD";
const TIME_LIMIT_SECONDS: u32 = 120;

/// This test binary again, on `host` and with no other setting, under a time limit.
pub struct Child(Command);

impl Child {
    pub fn new() -> Self {
        let mut child = Self(child::this_binary());
        child.0.env("HOSTALLOC_BACKEND", "host").env_remove(WATCHED);
        #[cfg(unix)]
        // SAFETY: `alarm` is safe between fork and exec.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut child.0, || {
                libc::alarm(TIME_LIMIT_SECONDS);
                Ok(())
            })
        };
        child
    }

    /// Builds the stand-in only in the parent.
    #[cfg(target_os = "linux")]
    pub fn on(stand_in: crate::stand_ins::StandIn) -> Self {
        let mut child = Self::new();
        if env::var_os(IN_CHILD).is_none() {
            child.0.envs(stand_in.env());
        }
        child
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    /// Runs the tests that match `filter`, and requires that they pass.
    pub fn pass_all(mut self, filter: &str) {
        assert_passed(&self.0.arg(filter).output().unwrap());
    }

    /// Runs `body` in the child, where the result is `None`. A test may call this only once.
    pub fn output(mut self, body: impl FnOnce()) -> Option<Output> {
        if env::var_os(IN_CHILD).is_some() {
            child::wait_for_libtest_to_rest();
            body();
            return None;
        }
        let test = thread::current().name().unwrap().to_owned();
        self.0
            .args(["--exact", &test, "--nocapture", "--include-ignored"])
            .env(IN_CHILD, "1");
        Some(self.0.output().unwrap())
    }

    /// Requires that `body` passes in the child. The parent gets the child's stderr.
    pub fn pass(self, body: impl FnOnce()) -> Option<String> {
        let output = self.output(body)?;
        assert_passed(&output);
        Some(String::from_utf8_lossy(&output.stderr).into_owned())
    }
}

fn assert_passed(output: &Output) {
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{}\n{stdout}\n{stderr}",
        output.status
    );
    assert!(!stdout.contains("running 0 tests"), "{stdout}");
}

/// Says so past libtest's capture.
pub fn skip(reason: &str) {
    let test = thread::current().name().unwrap().to_owned();
    let line = format!("SKIPPED {test}: {reason}\n");
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

#[track_caller]
pub fn assert_says(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// Waits for the pool's thread. The child's time limit ends a wait that is in vain.
pub fn eventually(holds: impl Fn() -> bool) {
    while !holds() {
        thread::sleep(std::time::Duration::from_millis(1));
    }
}

pub fn pinned(bytes: usize) -> PinnedBuffer<u8> {
    PinnedBuffer::for_overwrite(bytes).unwrap()
}

pub fn copy_options(size_bytes: usize) -> Options {
    let mut options = Options::default();
    options.size_bytes = size_bytes;
    options.dir = env::temp_dir();
    options
}
