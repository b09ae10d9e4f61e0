//! How one test's limit applies to a process that several share.

/// What any process takes for its own code, stacks and harness. Tests that run side by side are not
/// charged for this much, so that the one that passes the limit is caught with its own figure over it.
const OVERHEAD_BYTES: usize = 8 << 20;
/// A sampled figure may be low by this fraction, through chance and `malloc`'s own overhead.
const SAMPLING_ERROR: usize = 8;
/// A test has inherited little if that is under this many bytes, or this fraction of what was held.
const LITTLE: (usize, usize) = (4 << 20, 20);

/// What counts against the limit of the hungriest running test: all that is `held`, less what the
/// others hold. `own` has each running test's sampled figure.
pub fn charged(held: usize, own: &[usize]) -> usize {
    let (Some(&largest), 2..) = (own.iter().max(), own.len()) else {
        return held;
    };
    let others = own.iter().sum::<usize>() - largest;
    let explained = largest + others + others / SAMPLING_ERROR + OVERHEAD_BYTES;
    (largest + held.saturating_sub(explained)).min(held)
}

/// Whether a sampled `peak` is past `limit` by more than chance would put it.
pub fn is_well_over(peak: usize, limit: usize) -> bool {
    peak.saturating_sub(limit) > limit / SAMPLING_ERROR
}

/// What is known of a test that was running when its process was stopped.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    pub limit: Option<usize>,
    /// Resident memory that is surely its own.
    pub proven: usize,
    /// The most that other tests can have left in the process. `None` if any ran beside it.
    pub inherited: Option<usize>,
}

/// The test that would break the bound alone too, if there is no need to try.
pub fn culprit(held: usize, running: &[Evidence]) -> Option<usize> {
    let little = LITTLE.0.max(held / LITTLE.1);
    let is_over = |test: &Evidence| test.limit.is_some_and(|limit| test.proven > limit);
    let was_alone =
        matches!(running, [Evidence { inherited: Some(bytes), .. }] if *bytes <= little);
    (running.iter().position(is_over)).or(was_alone.then_some(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn tests_are_charged_for_what_is_nobodys_and_not_for_each_other() {
        for (held, own, mib) in [
            (300, &[][..], 300),
            (300, &[10], 300),
            (243, &[80, 80, 80], 80),
            (300, &[0, 0], 292),
            (300, &[80, 80], 202),
            (50, &[80, 80], 50),
        ] {
            let own: Vec<_> = own.iter().map(|mib| mib * MIB).collect();
            assert_eq!(charged(held * MIB, &own) / MIB, mib, "{held} {own:?}");
        }
    }

    #[test]
    fn a_test_is_blamed_at_once_only_on_proof() {
        let test = |proven, inherited: Option<usize>| Evidence {
            limit: Some(100 * MIB),
            proven: proven * MIB,
            inherited: inherited.map(|mib| mib * MIB),
        };
        for (running, blamed) in [
            (&[][..], None),
            (&[test(0, Some(5))], Some(0)),
            (&[test(0, Some(6))], None),
            (&[test(99, None)], None),
            (&[test(100, None), test(1, None)], None),
            (&[test(1, None), test(101, None)], Some(1)),
        ] {
            assert_eq!(culprit(101 * MIB, running), blamed, "{running:?}");
        }
    }
}
