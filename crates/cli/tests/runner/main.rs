//! The runner, on small suites that it builds with the real Cargo.

#![cfg(target_os = "linux")] // Elsewhere tests run unwatched: see `command/unwatched.rs`.

mod batches;
mod builds;
mod catch2;
mod commands;
mod configuration;
mod cpp;
mod ctest;
mod gate;
mod googletest;
mod held;
mod leavings;
mod like_cargo;
mod limits;
mod pytest;
mod recipes;
mod support;
mod turns;
