//! The suite that `allocator` runs. Each test's name says how it must end.

use std::hint::black_box;
use std::io::Write;
use std::time::Duration;

#[global_allocator]
static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();

const MIB: usize = 1 << 20;

fn build_index(mib: usize) -> Vec<Vec<u8>> {
    (0..mib * 16).map(|_| vec![1; MIB / 16]).collect()
}

fn linger() {
    std::thread::sleep(Duration::from_secs(5));
}

#[test]
fn passed_plain() {
    black_box(build_index(20));
}

#[test]
fn failed_plain_runaway() {
    let _index = black_box(build_index(400));
    linger();
}

#[test]
fn failed_outside_the_heap() {
    use std::alloc::{GlobalAlloc, Layout, System};
    let _index = black_box(build_index(10));
    unsafe { black_box(System.alloc(Layout::new::<[u8; 400 * MIB]>())).write_bytes(1, 400 * MIB) };
    linger();
}

#[test]
fn failed_plain_giant() {
    black_box(vec![1_u8; 8 << 40]);
}

#[hostalloc::test(limit = "50MiB", needs = "50MiB")]
fn passed_with_one_process_of_its_own() {
    let parent = std::os::unix::process::parent_id();
    let parent = std::fs::read_link(format!("/proc/{parent}/exe")).unwrap();
    // The attribute starts it, or else the runner does, but never both.
    let is_by_attribute = parent == std::env::current_exe().unwrap();
    let parents_line = std::fs::read_to_string(format!("/proc/{}/cmdline", std::os::unix::process::parent_id()));
    assert!(!(is_by_attribute && parents_line.unwrap().contains("--nocapture")));
}

#[hostalloc::test(limit = "8MiB")]
#[should_panic(expected = "as planned")]
fn passed_by_panicking() {
    panic!("as planned");
}

#[hostalloc::test(limit = "8MiB")]
fn failed_counted_limit() {
    black_box(build_index(20));
}

#[hostalloc::test(no_leaks)]
fn failed_leak() {
    std::mem::forget(black_box(build_index(1)));
}

#[hostalloc::test(needs = "1MiB")]
fn failed_assertion() {
    assert_eq!(black_box(1), 2);
}

#[hostalloc::test(needs = "8TiB")]
fn skipped_needs() {}

/// Naming this takes more than the limit that it is run under.
#[hostalloc::test(no_leaks(up_to = "4KiB"))]
#[ignore]
fn leaks_a_little() {
    std::mem::forget(black_box(vec![1_u8; 4096]));
}

/// Refused for lack of free memory, but only the first time, when it has company.
#[hostalloc::test]
#[ignore]
fn collides() -> Result<(), hostalloc::Refusal> {
    let mut log = std::fs::File::options().append(true).create(true).open("attempts").unwrap();
    log.write_all(b".").unwrap();
    if log.metadata().unwrap().len() == 1 {
        std::thread::sleep(Duration::from_millis(500));
        let most = hostalloc::__private::memory::total().unwrap();
        hostalloc::check(most - MIB)?;
    }
    Ok(())
}

#[test]
#[ignore]
fn keeps_company() {
    std::thread::sleep(Duration::from_secs(2));
}
