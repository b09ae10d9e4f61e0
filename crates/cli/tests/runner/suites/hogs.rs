//! ```
//! suite::hold(400, 5000);
//! ```
//! ```should_panic
//! suite::hold(400, 5000);
//! ```
//! ```standalone_crate
//! suite::hold(400, 5000);
//! ```
//! ```
//! suite::hold(1, 0);
//! ```

include!("memory.rs");

#[test]
fn small_blocks() {
    run_away(|| (0..1024).for_each(|_| std::mem::forget(black_box(vec![1_u8; 1024]))));
}

#[test]
fn c_heap() {
    run_away(|| unsafe { black_box(malloc(MIB)).write_bytes(1, MIB) });
}

#[test]
fn shared_mapping() {
    run_away(|| unsafe { mmap(std::ptr::null_mut(), MIB, 3, 0x21, -1, 0).write_bytes(1, MIB) });
}

#[test]
fn grandchild() {
    shell("\"$0\" --exact c_heap; true").wait().unwrap();
}

#[test]
fn orphan() {
    shell("\"$0\" --exact c_heap &").wait().unwrap();
    pause(10_000);
}

#[test]
fn forks_that_write() {
    let mut block = vec![1_u8; 40 * MIB];
    for _ in 0..3 {
        if unsafe { fork() } == 0 {
            pause(100);
            black_box(&mut block).fill(2);
            break;
        }
    }
    pause(10_000);
}

#[test]
fn fine_forks_that_share() {
    let _block = black_box(vec![1_u8; 60 * MIB]);
    let children = [(); 4].map(|()| match unsafe { fork() } {
        0 => {
            pause(400);
            unsafe { _exit(0) }
        }
        child => child,
    });
    // Only its own: the other tests of the process have children too.
    for child in children {
        unsafe { waitpid(child, &mut 0, 0) };
    }
}

#[test]
fn fine_spawns() {
    let _block = black_box(vec![1_u8; 70 * MIB]);
    for _ in 0..100 {
        std::process::Command::new("true").status().unwrap();
    }
}

#[test]
fn fine_address_space() {
    let _untouched = black_box(vec![0_u8; 1024 * MIB]);
    pause(100);
}
