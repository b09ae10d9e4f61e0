// This is also compiled into a suite that has no dependencies.

/// Touches memory flat out.
fn be_greedy(threads: usize, wants_huge_pages: bool) {
    /// Where it ends by itself.
    const GREED: usize = 2 << 30;
    const PAGE: usize = 4096;
    const MADV_HUGEPAGE: i32 = 14;
    unsafe extern "C" {
        fn madvise(start: *mut std::ffi::c_void, bytes: usize, advice: i32) -> i32;
    }
    // An older test is looked at less often, which is the harder case.
    let age = 450 + u64::from(std::process::id() % 50);
    std::thread::sleep(std::time::Duration::from_millis(age));
    let mut block = vec![0_u8; GREED];
    let start = block.as_ptr().align_offset(PAGE);
    let block = &mut block[start..];
    if wants_huge_pages {
        // SAFETY: the range is ours, and the advice changes no contents.
        unsafe { madvise(block.as_mut_ptr().cast(), block.len(), MADV_HUGEPAGE) };
    }
    std::thread::scope(|scope| {
        for part in block.chunks_mut(GREED / threads) {
            let bytes = part.iter_mut().step_by(PAGE);
            scope.spawn(|| bytes.for_each(|byte| *std::hint::black_box(byte) = 1));
        }
    });
}
