//! Its link is played by `slow-rustc`.

#[test]
fn passes() {}
