//! Link options for the shared library.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // The ledger's thread-exit hook would outlive a library that `dlclose` had unmapped.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
        // Without it, a client that links by path looks for that very path at run time.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libhostalloc_c.so");
    }
}
