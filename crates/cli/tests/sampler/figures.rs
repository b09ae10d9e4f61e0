//! Each test of a shared process gets its own figure, in the command's reports.

use crate::support::Project;
use crate::{blamed, place};

const MIB: f64 = (1 << 20) as f64;

#[test]
fn five_tests_in_one_process_each_read_true_and_are_not_stopped_for_their_sum() {
    let project = Project::new(include_str!("../../src/sampling/tests/programs/suite.rs"));
    let ran = project.hostalloc("test --lib --limit 50M -- five:: --test-threads 5");
    ran.exits(0).never_says("run again");
    for (test, mib) in [
        ("blocks", 8.0),
        ("c", 30.0),
        ("process", 20.0),
        ("thread", 12.0),
    ] {
        let entry = project.reported(&format!("five::{test}"));
        let peak = entry["peak_bytes"].as_f64().unwrap() / MIB;
        assert!((peak / mib - 1.0).abs() < 0.15, "{entry}");
    }
    let entry = project.reported("five::nothing");
    assert!(entry["peak_bytes"].as_f64().unwrap() < MIB, "{entry}");
}

/// It stands in for jemalloc or mimalloc, by the name of the function that maps memory.
const OWN_ALLOCATOR: &str = r#"
use std::alloc::{GlobalAlloc, Layout};
unsafe extern "C" { fn mmap(at: usize, bytes: usize, access: i32, flags: i32, file: i32, offset: usize) -> *mut u8; }
#[unsafe(no_mangle)] fn mi_malloc(bytes: usize) -> *mut u8 { unsafe { mmap(0, bytes, 3, 0x22, -1, 0) } }
struct Own;
unsafe impl GlobalAlloc for Own {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 { mi_malloc(layout.size()) }
    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}
#[global_allocator] static OWN: Own = Own;
#[test] fn first() { std::hint::black_box(vec![1u8; 8 << 20]); }
#[test] fn second() {}
"#;

#[test]
fn tests_that_share_an_allocator_of_their_own_get_no_false_figure() {
    let project = Project::new(OWN_ALLOCATOR);
    project.hostalloc("test --lib").exits(0);
    let entry = project.reported("first");
    assert!(entry["peak_bytes"].is_null(), "{entry}");
    assert!(
        entry.to_string().contains("an allocator of its own"),
        "{entry}"
    );
}

const WITH_ALLOCATOR: &str = r#"
#[global_allocator] static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();
unsafe extern "C" { fn malloc(bytes: usize) -> *mut u8; }
#[test] fn both() {
    let rust = vec![1u8; 30 << 20]; // rust
    unsafe { malloc(30 << 20).write_bytes(1, 30 << 20) }; // c
    std::thread::sleep(std::time::Duration::from_secs(50));
    drop(rust);
}
"#;

#[test]
fn with_the_allocator_there_is_one_picture_and_no_block_twice() {
    let project = Project::built("lib.rs", WITH_ALLOCATOR, "true");
    crate::link_allocator(&project, "lib.rs");
    let ran = project.stopped("./lib");
    assert_eq!(blamed(&ran, &place("lib.rs", WITH_ALLOCATOR, "rust")), 30.0);
    assert!(blamed(&ran, &place("lib.rs", WITH_ALLOCATOR, "c")) > 15.0);
    ran.never_says("src/allocator");
}

#[test]
fn the_allocators_own_tables_are_not_the_tests() {
    let source =
        "#[global_allocator] static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();
        #[test] fn small() { for _ in 0..1 << 19 { std::mem::forget(Box::new([1u8; 16])); } }";
    let project = Project::built("lib.rs", source, "true");
    crate::link_allocator(&project, "lib.rs");
    project.hostalloc("run --name small -- ./lib").exits(0);
    let entry = project.reported("small");
    let sampled = entry["sampled_bytes"].as_f64().unwrap() / MIB;
    assert!((7.7..8.3).contains(&sampled), "{entry}");
}
