//! The `hostalloc` command.

fn main() {}
