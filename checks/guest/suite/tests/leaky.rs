//! Tests that each leave 5 MiB behind. Any one is small, and together they are 200 MiB.

use std::hint::black_box;
use std::thread::sleep;
use std::time::Duration;

macro_rules! leak {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            for _ in 0..80 {
                black_box(vec![1u8; 64 << 10]).leak();
            }
            sleep(Duration::from_millis(50));
        }
    )*};
}

leak!(a0 a1 a2 a3 a4 a5 a6 a7 a8 a9 b0 b1 b2 b3 b4 b5 b6 b7 b8 b9);
leak!(c0 c1 c2 c3 c4 c5 c6 c7 c8 c9 d0 d1 d2 d3 d4 d5 d6 d7 d8 d9);
