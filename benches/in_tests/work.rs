//! What the two test binaries do. `WORK` picks the job, and `OPERATIONS` its length.

use std::alloc::{self, Layout};
use std::collections::HashMap;
use std::hint::black_box;
use std::ops::RangeInclusive;
use std::time::Instant;
use std::{env, thread};

/// Prints the nanoseconds that one operation takes.
pub fn measure() {
    let Ok(work) = env::var("WORK") else {
        return println!("SKIPPED: `cargo bench --bench allocators -- set-ups` runs this");
    };
    let count = env::var("OPERATIONS").unwrap().parse().unwrap();
    let start = Instant::now();
    match work.as_str() {
        "pairs" => pairs(16..=512, count),
        "two-threads" => thread::scope(|threads| {
            threads.spawn(|| pairs(16..=512, count));
            pairs(16..=512, count);
        }),
        "medium" => pairs(1 << 10..=64 << 10, count),
        "large" => pairs(4 << 20..=4 << 20, count),
        "map" => map_of_strings(count),
        "string" => (0..count).for_each(|_| grow_string()),
        _ => panic!("no such work: {work}"),
    }
    println!(
        "FIGURE {}",
        start.elapsed().as_nanos() as f64 / count as f64
    );
}

fn pairs(sizes: RangeInclusive<usize>, count: usize) {
    const PERIOD: usize = 4096;
    let mut rng = fastrand::Rng::with_seed(1);
    let layout = |_| Layout::from_size_align(rng.usize(sizes.clone()), 8).unwrap();
    let layouts: [Layout; PERIOD] = black_box(std::array::from_fn(layout));
    for layout in (0..count).map(|index| layouts[index % PERIOD]) {
        // SAFETY: no layout is empty, and each block has a first byte and is freed once.
        unsafe {
            let block = black_box(alloc::alloc(layout));
            assert!(!block.is_null());
            block.write_volatile(1);
            alloc::dealloc(block, layout);
        }
    }
}

fn map_of_strings(count: usize) {
    const ENTRIES: usize = 250_000;
    for _ in 0..count / ENTRIES {
        let mut map = HashMap::new();
        for number in 0..ENTRIES {
            map.insert(format!("key number {number}"), number);
        }
        drop(black_box(map));
    }
}

fn grow_string() {
    const PIECE: &str = "thirty-two bytes, at each append";
    let mut text = String::new();
    while text.len() < 256 {
        text.push_str(black_box(PIECE));
    }
    black_box(text);
}
