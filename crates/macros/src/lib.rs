//! The `#[hostalloc::test]` attribute. Use it through the `hostalloc` crate.

mod contract;
mod expand;

use proc_macro::TokenStream;

/// # Arguments
///
/// | Argument | Meaning |
/// |---|---|
/// | `needs = "6GiB"` | Wait until that much can be had beside other tests. Skip if it never can |
/// | `limit = "200MiB"` | Fail if the test goes higher |
/// | `no_leaks` | Fail if it leaves memory allocated, and show the lines |
/// | `isolate` | Run in a child process, so that a refused `vec!` or a crash costs only this test |
/// | `in_process` | Use no child process for `limit` and `no_leaks`. Only the test's own thread counts, and what its `Scope` is carried to |
///
/// Every argument is optional. Sizes are powers of 1024. A test that returns a limit or headroom
/// `Refusal` is skipped; libtest and nextest count a skip as a pass.
///
/// It works with `Result` tests, `#[should_panic]`, `#[ignore]` and `#[tokio::test]`.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, item: TokenStream) -> TokenStream {
    expand::test(arguments.into(), item.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
