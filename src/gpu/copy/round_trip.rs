//! Pinned memory to the device and back: at odd sizes and offsets, then at full size.

use super::guarded::{Buffer, Poison, Staging, guarded_bytes};
use super::pattern::Pattern;
use super::run::{Run, Stop};
use crate::gpu::device::Stream;

/// Sizes on both sides of the boundaries where drivers change their method.
const ODD_SIZES: [usize; 10] = [1, 3, 63, 65, 255, 4095, 4097, 65_535, 65_537, (1 << 20) + 1];
/// How far the source, the device's copy and the destination lie past an aligned address.
const SHIFTS: [[usize; 3]; 3] = [[0, 0, 0], [1, 0, 3], [7, 61, 64]];
const LARGEST_SHIFT: usize = 64;

pub(super) fn run(run: &mut Run) -> Result<(), Stop> {
    let (backend, size) = (run.device.backend(), run.size_bytes);
    let bytes = guarded_bytes(size.saturating_add(LARGEST_SHIFT));
    let mut source = Buffer::pinned(backend, bytes)?.into_span();
    let mut on_device = Buffer::on(run.device, bytes)?.into_span();
    let mut returned = Buffer::pinned(backend, bytes)?.into_span();
    let staging = &mut Staging::new(backend, bytes)?;
    let stream = Stream::new(run.device)?;

    let odd_sizes = ODD_SIZES.into_iter().filter(|&odd| odd < size);
    let odd_cases = odd_sizes.flat_map(|len| SHIFTS.map(|shifts| (len, shifts)));
    let cases: Vec<_> = odd_cases
        .chain([(size, SHIFTS[2]), (size, SHIFTS[0])])
        .collect();
    let total = cases.iter().map(|(len, _)| len).sum();
    let mut done = 0;
    for (seed, (len, shifts)) in (0..).zip(cases) {
        // The last case alone gives the rate, since small or shifted copies do not fill the link.
        (run.timed_bytes, run.elapsed) = Default::default();
        let pattern = Pattern::new(seed);
        for (span, shift) in [&mut source, &mut on_device, &mut returned]
            .into_iter()
            .zip(shifts)
        {
            span.select(shift, len);
        }
        source.load(pattern, staging)?;
        on_device.poison(pattern, Poison::FIRST_STOP, staging)?;
        returned.poison(pattern, Poison::SECOND_STOP, staging)?;
        (source, on_device) = run.hop(&stream, source, on_device, staging)?;
        (on_device, returned) = run.hop(&stream, on_device, returned, staging)?;
        done += len;
        run.advance(done, total);
    }
    Ok(())
}
