//! Allocate, free and resize: one fast path and one slow path, behind a Rust front and a C front.

#![allow(unsafe_code)]

mod contents;
mod fast;
pub mod foreign;
mod global;
mod misuse;
mod slow;

pub use global::{HostAlloc, is_global};
