//! The library that the runner preloads. The build script compiles it as a crate of its own.
//!
//! It forwards every call to the next definition, and reports a sample of the blocks through a
//! ring. The runner does all the adding up. It has no thread, keeps no descriptor open, never
//! allocates, and leaves `errno` alone. It names no symbol versions, so one build serves old and
//! new glibc, and musl.

#![no_std]
#![allow(
    clippy::missing_safety_doc,
    reason = "each has the contract of the C function that it stands for"
)]

mod blocks;
mod children;
#[path = "../events.rs"]
mod events;
mod heap;
mod log;
mod mappings;
mod marks;
mod next;
mod process;
mod ring;
mod sample;
mod stack;
mod startup;
mod system;
mod thread;
mod threads;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}

// `core` comes compiled to unwind, and so refers to this. Nothing calls it.
core::arch::global_asm!(
    ".pushsection .text",
    ".globl rust_eh_personality",
    ".hidden rust_eh_personality",
    "rust_eh_personality: ret",
    ".popsection",
);
