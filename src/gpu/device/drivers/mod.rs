//! The four implementations of [`Driver`](super::driver::Driver).
//!
//! Vendors' status codes stay plain integers, since a newer driver may return ones unknown here.

#![allow(unsafe_code)]

pub(super) mod ascend;
pub(super) mod cuda;
#[cfg(test)]
pub(crate) mod faulty;
pub(super) mod hip;
pub(super) mod host;
