//! Tests that hold known amounts. Those in one module run side by side.

use std::hint::black_box;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Barrier, LazyLock, Mutex, mpsc};
use std::thread;

const MIB: usize = 1 << 20;

fn touched(mib: usize) -> Vec<u8> {
    black_box(vec![1; mib * MIB])
}

fn copy_of_this_binary(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    command
}

/// An emulator may write lines of its own first.
fn await_memory(child: &mut Child) {
    let mut said = child.stderr.as_mut().unwrap().bytes();
    assert!(said.any(|byte| byte.unwrap() == b'!'));
}

/// Runs `meanwhile` while a child holds 20 MiB.
fn with_child(mut command: Command, meanwhile: impl FnOnce()) {
    let mut child = command.spawn().unwrap();
    await_memory(&mut child);
    meanwhile();
    drop(child.stdin.take());
    child.wait().unwrap();
}

#[test]
fn child() {
    let _held = touched(20);
    std::io::stderr().write_all(b"!").unwrap();
    let _ = std::io::stdin().read(&mut [0]);
}

mod five {
    use super::*;
    static ALL: Barrier = Barrier::new(5);

    #[test]
    fn blocks() {
        let mut head: Option<Box<Node>> = None;
        struct Node(Option<Box<Node>>, #[allow(dead_code)] [u8; 248]);
        for _ in 0..8 * MIB / 256 {
            head = Some(Box::new(Node(head, [1; 248]))); // small blocks
        }
        ALL.wait();
        while let Some(node) = head {
            head = node.0;
        }
    }

    #[test]
    fn c() {
        unsafe extern "C" {
            fn malloc(bytes: usize) -> *mut u8;
        }
        unsafe { black_box(malloc(30 * MIB)).write_bytes(1, 30 * MIB) };
        ALL.wait();
    }

    #[test]
    fn nothing() {
        black_box(vec![0u8; 1 << 30]);
        ALL.wait();
    }

    #[test]
    fn process() {
        with_child(copy_of_this_binary("child"), || _ = ALL.wait());
    }

    #[test]
    fn thread() {
        let work = || (touched(12), ALL.wait());
        thread::spawn(work).join().unwrap();
    }
}

mod kids {
    use super::*;
    static ALL: Barrier = Barrier::new(4);

    #[test]
    fn forked() {
        let mut command = copy_of_this_binary("child");
        unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, || Ok(())) };
        with_child(command, || _ = ALL.wait());
    }

    #[test]
    fn killed() {
        for _ in 0..4 {
            let mut child = copy_of_this_binary("child").spawn().unwrap();
            await_memory(&mut child);
            // The runner must see it alive, or it cannot know what was touched.
            let asked = format!("look at {}\n", child.id());
            std::io::stdout().write_all(asked.as_bytes()).unwrap();
            std::io::stdin().read_exact(&mut [0]).unwrap();
            child.kill().unwrap();
            child.wait().unwrap();
        }
        ALL.wait();
    }

    #[test]
    fn shell() {
        unsafe extern "C" {
            fn system(command: *const u8) -> i32;
        }
        let this = std::env::current_exe().unwrap();
        let command = format!("'{}' --exact child </dev/null >/dev/null 2>&1; sleep 1\0", this.display());
        assert_eq!(unsafe { system(command.as_ptr()) }, 0);
        ALL.wait();
    }

    #[test]
    fn static_() {
        static FIXTURE: LazyLock<Vec<u8>> = LazyLock::new(|| touched(6));
        thread_local!(static CACHE: Vec<u8> = touched(10));
        CACHE.with(|cache| black_box((cache.len(), FIXTURE.len())));
        ALL.wait();
    }
}

mod pool {
    use super::*;
    static STEP: Barrier = Barrier::new(2);

    fn on_the_pool(mib: usize) -> Vec<u8> {
        type Job = (usize, mpsc::Sender<Vec<u8>>);
        static POOL: LazyLock<Mutex<mpsc::Sender<Job>>> = LazyLock::new(|| {
            let (jobs, queue) = mpsc::channel::<Job>();
            thread::spawn(|| queue.into_iter().for_each(|(mib, to)| to.send(touched(mib)).unwrap()));
            Mutex::new(jobs)
        });
        let (to, result) = mpsc::channel();
        POOL.lock().unwrap().send((mib, to)).unwrap();
        result.recv().unwrap()
    }

    /// It starts the pool, and ends after the test that it shares it with.
    #[test]
    fn first() {
        on_the_pool(0);
        STEP.wait();
        STEP.wait();
        thread::sleep(std::time::Duration::from_millis(100));
    }

    #[test]
    fn second() {
        STEP.wait();
        on_the_pool(16);
        STEP.wait();
    }

    #[test]
    fn x() {
        on_the_pool(4);
    }

    #[test]
    fn y() {
        on_the_pool(8);
    }
}

#[test]
fn waits() {
    let _own = (touched(16), black_box(vec![0u8; 1 << 30]));
    let on_helper = thread::spawn(|| touched(8)).join().unwrap();
    with_child(copy_of_this_binary("child"), || {
        std::io::stdout().write_all(b"look at me\n").unwrap();
        let _ = std::io::stdin().read(&mut [0]);
    });
    drop(on_helper);
}
