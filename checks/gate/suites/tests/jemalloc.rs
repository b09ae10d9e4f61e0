// It takes the place of `malloc` for the whole program.
#[link(name = "jemalloc_pic", kind = "static", modifiers = "+whole-archive")]
#[link(name = "stdc++")]
#[link(name = "m")]
unsafe extern "C" {}

suites::tests!((); in_rust in_malloc);
