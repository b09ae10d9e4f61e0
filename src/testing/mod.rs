//! Scopes, leak reports and what runs behind `#[hostalloc::test]`.

#[cfg(feature = "macros")]
pub mod budget;
mod leaks;
#[cfg(feature = "macros")]
pub mod records;
#[cfg(feature = "macros")]
pub mod runner;
mod scope;
mod sweep;

pub use leaks::Leaks;
pub use scope::{Scope, ScopeBuilder, excuse_leaks};
pub use sweep::sweep_failures;
