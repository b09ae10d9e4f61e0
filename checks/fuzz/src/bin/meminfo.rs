//! Input: `/proc/meminfo`. The figures must be those of a plain reading.

#![no_main]

use fuzz::field;
use hostalloc::__private::memory::{Measure, linux};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    fuzz::write("proc/meminfo", file);
    let free = field(file, "MemFree:");
    let available = field(file, "MemAvailable:").or(free);
    for (measure, expected) in [(Measure::Free, free), (Measure::Available, available)] {
        let read = linux::machine(fuzz::root(), measure);
        let figures = read.map(|bound| (bound.free as u64, bound.total as u64));
        assert_eq!(figures, expected.zip(field(file, "MemTotal:")));
    }
});
