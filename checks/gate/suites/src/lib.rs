//! Five ways to take memory, of which each suite makes tests.

use std::ffi::c_void;
use std::hint::black_box;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use rayon::prelude::*;

pub const MIB: usize = 1 << 20;
const BLOCK_BYTES: usize = 4096;

unsafe extern "C" {
    fn malloc(bytes: usize) -> *mut c_void;
    fn free(block: *mut c_void);
}

pub fn bytes_for(test: &str) -> usize {
    let has_grown = env::var("GROW").is_ok_and(|name| name == test);
    (16 * MIB) << usize::from(has_grown)
}

pub fn blocks(bytes: usize) -> Vec<Vec<u8>> {
    black_box(vec![vec![1; BLOCK_BYTES]; bytes / BLOCK_BYTES])
}

/// Long enough for tests to overlap.
fn pause() {
    thread::sleep(Duration::from_millis(10));
}

pub fn in_rust(bytes: usize) {
    let _blocks = blocks(bytes);
    pause();
}

pub fn in_malloc(bytes: usize) {
    // SAFETY: the block has `bytes` bytes, and is freed once.
    unsafe {
        let block = black_box(malloc(bytes));
        assert!(!block.is_null());
        block.cast::<u8>().write_bytes(1, bytes);
        pause();
        free(black_box(block));
    }
}

pub fn on_a_thread(bytes: usize) {
    thread::spawn(move || in_rust(bytes)).join().unwrap();
}

pub fn on_the_pool(bytes: usize) {
    let _parts: Vec<_> = (0..16)
        .into_par_iter()
        .map(|_| blocks(bytes / 16))
        .collect();
    pause();
}

pub fn in_a_child(bytes: usize) {
    let mut dd = Command::new("dd");
    dd.args([
        "if=/dev/zero",
        "of=/dev/null",
        "count=4",
        &format!("bs={bytes}"),
    ]);
    assert!(dd.stderr(Stdio::null()).status().unwrap().success());
}

/// A test for each of the named ways. It holds what `$set_up` returns.
#[macro_export]
macro_rules! tests {
    ($set_up:expr; $($way:ident)*) => {$(
        #[test]
        fn $way() {
            let _guard = $set_up;
            $crate::$way($crate::bytes_for(stringify!($way)));
        }
    )*};
}
