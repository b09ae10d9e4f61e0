//! Input: a baseline or a JSON report. Once saved, it reads back the same.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    fuzz::check_baseline(file);
});
