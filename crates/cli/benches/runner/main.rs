//! What the runner costs, and how soon it stops a test. Run it on an idle machine.
//!
//!     cargo bench -p hostalloc-cli --bench runner [-- cases|trivial|overshoot|watching|scaling]

#[cfg(not(target_os = "linux"))]
fn main() {
    println!("SKIPPED: the runner watches on Linux only");
}

#[cfg(target_os = "linux")]
fn main() {
    linux::main();
}

#[cfg(target_os = "linux")]
mod cases;
#[cfg(target_os = "linux")]
mod linux;
