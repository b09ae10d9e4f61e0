//! The Python line at which a test stands, from the plug-in's `faulthandler`.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::system::{self, Pid};

/// The handler needs only a moment on a processor, which a busy machine may be slow to give.
const PATIENCE: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_micros(100);

/// Tests seldom have a use of their own for this one, and Valgrind takes the last.
pub fn signal() -> libc::c_int {
    libc::SIGRTMAX() - 3
}

/// Lets the frozen process go on until it has written its stack to `file`.
pub fn ask(pid: Pid, file: &Path, test: &str) -> Option<String> {
    let (known, since) = (fs::read(file).ok()?.len(), Instant::now());
    system::send_to_main_thread(pid, signal());
    system::send(pid, libc::SIGCONT);
    let mut dump = String::new();
    // Beyond pytest's own loop, nothing is of interest. A very deep stack is cut short.
    let is_whole = |dump: &str| dump.contains(" in pytest_runtest") || dump.ends_with("...\n");
    while !is_whole(&dump) && since.elapsed() < PATIENCE {
        thread::sleep(POLL);
        dump = String::from_utf8_lossy(fs::read(file).ok()?.get(known..)?).into();
    }
    system::send(pid, libc::SIGSTOP);
    place(&dump, test, &env::current_dir().unwrap_or_default())
}

/// The innermost line, and the test's own if that is another.
fn place(dump: &str, test: &str, here: &Path) -> Option<String> {
    let frame = |line| {
        let (file, rest) = str::strip_prefix(line, "  File \"")?.rsplit_once("\", line ")?;
        let (line, function) = rest.split_once(" in ")?;
        Some((Path::new(file), line, function))
    };
    let is_harness = |file: &Path| {
        file.iter()
            .any(|part| part == "_pytest" || part == "pluggy")
            || file.to_string_lossy().starts_with("<hostalloc")
    };
    let frames = dump.lines().filter_map(frame);
    let frames = frames.skip_while(|it| is_harness(it.0));
    let frames = Vec::from_iter(frames.take_while(|it| !is_harness(it.0)));
    let in_test =
        (frames.iter()).find(|it| test.split("::").take(1).any(|file| it.0.ends_with(file)));
    let (innermost, own) = (frames.first()?, in_test.or(frames.last())?);
    let show = |&(file, line, function): &(&Path, &str, &str)| {
        let file = file.strip_prefix(here).unwrap_or(file);
        format!("{}:{line} in {function}", file.display())
    };
    Some(match innermost == own {
        true => show(own),
        false => format!("{}, inside {}", show(own), show(innermost)),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_tests_own_line_comes_first() {
        let dump = r#"Stack (most recent call first):
  File "/lib/numpy/core.py", line 7 in ones
  File "/suite/helper.py", line 2 in build
  File "/suite/tests/test_a.py", line 9 in test_big
  File "/lib/mock.py", line 1 in patched
  File "/lib/_pytest/python.py", line 1 in pytest_pyfunc_call
"#;
        assert_eq!(
            super::place(dump, "tests/test_a.py::test_big[::]", "/suite".as_ref()).unwrap(),
            "tests/test_a.py:9 in test_big, inside /lib/numpy/core.py:7 in ones"
        );
    }
}
