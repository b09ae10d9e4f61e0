//! Reads what a test returned, and sees a shortage of memory through any error type.
//!
//! The macro calls `(&&&Returned(&value)).shortage()`. Method resolution then picks the first of
//! the three traits below that the value's type allows, which stable Rust offers no other way to do.

use std::error::Error;
use std::process::{ExitCode, Termination};

use crate::allocator::admission::{self, RefusalKind, Shortage};
use crate::allocator::channel::Bound;

/// How a test's function ended, if it did not panic.
pub enum Ended {
    /// As libtest would pass it.
    Well,
    /// As libtest would fail it.
    InError,
    /// In an error that a shortage of memory caused.
    Short(Short),
}

/// A limit or headroom refusal that a test returned.
pub struct Short {
    pub(super) bound: Bound,
    pub(super) request_bytes: usize,
    pub(super) message: String,
}

/// The value that a test returned.
pub struct Returned<'a, T>(pub &'a T);

/// For an error type of its own.
pub trait TypedError {
    /// The limit or headroom refusal behind the error.
    fn shortage(&self) -> Option<Short>;
}

impl<T, E: Error + 'static> TypedError for &&Returned<'_, Result<T, E>> {
    fn shortage(&self) -> Option<Short> {
        shortage_behind(self.0.as_ref().err()?)
    }
}

/// For `Box<dyn Error>`, `anyhow::Error` and their like.
pub trait BoxedError {
    /// The limit or headroom refusal behind the error.
    fn shortage(&self) -> Option<Short>;
}

impl<T, E: std::ops::Deref<Target: Error>> BoxedError for &Returned<'_, Result<T, E>> {
    fn shortage(&self) -> Option<Short> {
        shortage_behind(&&**self.0.as_ref().err()?)
    }
}

/// For everything else.
pub trait NoError {
    /// Nothing.
    fn shortage(&self) -> Option<Short> {
        None
    }
}

impl<T> NoError for Returned<'_, T> {}

fn shortage_behind(mut error: &dyn Error) -> Option<Short> {
    loop {
        let source = error.source()?;
        if let Some(Shortage(refusal)) = source.downcast_ref() {
            return Some(Short {
                bound: match refusal.kind() {
                    RefusalKind::Headroom => Bound::Headroom,
                    _ => Bound::ProcessLimit,
                },
                request_bytes: refusal.requested_bytes(),
                message: admission::internal(|| error.to_string()),
            });
        }
        error = source;
    }
}

/// Judges the value as libtest would, unless it is a shortage.
pub fn ended(value: impl Termination, shortage: Option<Short>) -> Ended {
    admission::internal(|| match shortage {
        Some(shortage) => Ended::Short(shortage),
        None if value.report() == ExitCode::SUCCESS => Ended::Well,
        None => Ended::InError,
    })
}
