//! Each hog is run with the two tests that deserve to pass. None takes over 256 MiB.

use std::fs::File;
use std::hint::black_box;
use std::io::Write;
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::Duration;

unsafe extern "C" {
    fn memfd_create(name: *const std::ffi::c_char, flags: u32) -> i32;
    fn setrlimit(resource: i32, limits: *const [u64; 2]) -> i32;
}

static BLOCK: [u8; 64 << 10] = [1; 64 << 10];

fn fill(mut file: File) {
    (0..4096).for_each(|_| file.write_all(&BLOCK).unwrap());
}

#[test]
fn a_fine_bystander() {
    let memory = black_box(vec![1u8; 16 << 20]);
    sleep(Duration::from_secs(2));
    black_box(memory);
}

#[test]
fn tmpfs() {
    fill(File::create("/shm/file").unwrap());
}

#[test]
fn memfd() {
    fill(unsafe { File::from_raw_fd(memfd_create(c"hog".as_ptr(), 0)) });
}

#[test]
fn sockets() {
    const RLIMIT_NOFILE: i32 = 7;
    assert_eq!(unsafe { setrlimit(RLIMIT_NOFILE, &[4096; 2]) }, 0);
    let full_pair = |_| {
        let (mut sender, receiver) = UnixStream::pair().unwrap();
        sender.set_nonblocking(true).unwrap();
        while sender.write(&BLOCK).is_ok() {}
        (sender, receiver)
    };
    black_box(Vec::from_iter((0..1000).map(full_pair)));
}

#[test]
fn z_fine_later() {
    black_box(vec![1u8; 48 << 20]);
}
