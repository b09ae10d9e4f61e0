//! The runner, on small suites that it builds with the real Cargo.

#![cfg(target_os = "linux")] // Elsewhere tests run unwatched: see `command/unwatched.rs`.

mod batches;
mod builds;
mod commands;
mod configuration;
mod ctest;
mod gate;
mod held;
mod leavings;
mod like_cargo;
mod limits;
mod recipes;
mod support;
mod turns;
