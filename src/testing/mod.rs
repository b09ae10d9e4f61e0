//! Scopes, leak reports and what runs behind `#[hostalloc::test]`.

#[cfg(feature = "macros")]
pub mod budget;
#[cfg(feature = "macros")]
pub mod records;
