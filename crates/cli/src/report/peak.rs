//! Which of a test's figures is shown as its peak.

/// The sampler may miss this much of any test, so a smaller figure only means "small".
pub const SMALL_BYTES: u64 = 1 << 20;
/// A sampled figure may be off by this part of itself.
const SAMPLING_ERROR: f64 = 0.15;

/// How a peak was measured.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Counted,
    Sampled,
    Held,
}

/// The figures overlap, so one is chosen and none are added. An estimate takes the place of a
/// measurement only when it has seen more than its own error explains.
pub fn choose(
    counted_bytes: Option<u64>,
    sampled_bytes: Option<u64>,
    held_bytes: Option<u64>,
) -> Option<(u64, Source)> {
    let measured = (counted_bytes.map(|bytes| (bytes, Source::Counted)))
        .or(held_bytes.map(|bytes| (bytes, Source::Held)));
    let saw_more = |&sampled: &u64| {
        measured.is_none_or(|(bytes, _)| sampled.saturating_sub(bytes) > noise_bytes(bytes, bytes))
    };
    let sampled = sampled_bytes.filter(saw_more);
    sampled.map(|bytes| (bytes, Source::Sampled)).or(measured)
}

/// By how much two samplings of the same `part` of a `whole` peak may differ. A small part of a
/// large peak gets few samples, and so is rougher than it would be alone.
pub fn noise_bytes(part: u64, whole: u64) -> u64 {
    let error = (part as f64 * whole as f64).sqrt() * SAMPLING_ERROR;
    (error as u64).max(2 * SMALL_BYTES)
}
