//! Failure injection over every request in turn.

use super::Scope;
use crate::allocator::ledger::{self, Rules, context};
use crate::allocator::sites::Leaks;

/// Runs `work` again and again, refusing its first request of at least `min_bytes`, then its
/// second, and so on until a run has none left to refuse. Returns how many it refused, or the leaks
/// of the first run that left any.
///
/// What `work` returns is dropped. Every request of `min_bytes` or more that it makes must be
/// fallible: a refused `vec!` aborts the process.
///
/// ```
/// # #[global_allocator]
/// # static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();
/// fn load() -> Result<[Vec<f32>; 2], hostalloc::Refusal> {
///     Ok([hostalloc::try_vec(0.0, 4096)?, hostalloc::try_vec(1.0, 4096)?])
/// }
///
/// # fn main() -> Result<(), hostalloc::Leaks> {
/// assert_eq!(hostalloc::sweep_failures(1024, load)?, 2);
/// # Ok(())
/// # }
/// ```
pub fn sweep_failures<R>(min_bytes: usize, mut work: impl FnMut() -> R) -> Result<usize, Leaks> {
    let mut refused = 0;
    loop {
        let nth = refused + 1;
        let name = context::unscoped(|| format!("sweep at request {nth}"));
        let rules = Rules {
            refuse_nth: Some((nth as u64, min_bytes)),
            traces_sites: true,
            ..Rules::default()
        };
        let scope = Scope::with_rules(&name, rules);
        scope.run(|| drop(work()));

        let leaks = scope.leaks();
        if !leaks.is_empty() {
            return Err(leaks);
        }
        if !ledger::figures(scope.account()).has_refused_nth {
            return Ok(refused);
        }
        refused = nth;
    }
}
