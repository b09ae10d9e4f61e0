//! Calls that return a refusal where `vec!` would abort. They check requests of every size, whether
//! or not `HostAlloc` is the global allocator.

use std::alloc::Layout;

use super::is_installed;
use crate::allocator::admission::{self, Charge, ChargeKind, Refusal, fallible, policy};

/// Whether a request for `bytes` would be admitted now. It holds, counts and prints nothing.
///
/// ```
/// match hostalloc::check(6 << 30) {
///     Ok(()) => println!("6 GiB would fit"),
///     Err(refusal) => println!("{refusal}"),
/// }
/// ```
pub fn check(bytes: usize) -> Result<(), Refusal> {
    admission::check(bytes)
}

/// Admits and counts memory that lives elsewhere, such as a C library's or a mapping.
///
/// ```
/// let workspace = hostalloc::reserve(1 << 20)?;
/// assert!(hostalloc::bytes_in_use() >= workspace.bytes());
/// # Ok::<(), hostalloc::Refusal>(())
/// ```
pub fn reserve(bytes: usize) -> Result<Reservation, Refusal> {
    Charge::new(bytes, ChargeKind::Reservation)
        .map(Reservation)
        .inspect_err(admission::announce)
}

/// Bytes from [`reserve`]. They count as in use until this is dropped.
#[derive(Debug)]
#[must_use = "the bytes are given back when the reservation is dropped"]
pub struct Reservation(Charge);

impl Reservation {
    /// The bytes reserved.
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }
}

/// `vec![value; len]` that returns the refusal. What `value.clone()` allocates is not covered.
///
/// ```
/// assert_eq!(hostalloc::try_vec(1.5f32, 3)?, [1.5; 3]);
/// assert!(hostalloc::try_vec(1.5f32, usize::MAX).is_err());
/// # Ok::<(), hostalloc::Refusal>(())
/// ```
pub fn try_vec<T: Clone>(value: T, len: usize) -> Result<Vec<T>, Refusal> {
    let mut vec = try_allocate(len, || {
        let mut vec = Vec::new();
        vec.try_reserve_exact(len).ok().map(|()| vec)
    })?;
    vec.resize(len, value);
    Ok(vec)
}

/// A vector of `len` zeroed values, or the refusal. Its pages are left untouched.
pub fn try_zeroed_vec<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>, Refusal> {
    try_allocate(len, || bytemuck::allocation::try_zeroed_vec(len).ok())
}

/// `allocate` makes one request, for `len` values.
fn try_allocate<T>(
    len: usize,
    allocate: impl FnOnce() -> Option<Vec<T>>,
) -> Result<Vec<T>, Refusal> {
    let attempt = || {
        let bytes = Layout::array::<T>(len)
            .map_err(|_| Refusal::overflow(len.saturating_mul(size_of::<T>())))?
            .size();
        // Another allocator will not check the request, nor tell us when the vector is freed. A
        // shared std may bypass ours.
        if !is_installed() || policy::get().std_is_shared {
            admission::check(bytes)?;
        }
        fallible::attempt(allocate)
            .map_err(|refusal| refusal.unwrap_or_else(|| Refusal::allocator_failure(bytes)))
    };
    attempt().inspect_err(admission::announce)
}
