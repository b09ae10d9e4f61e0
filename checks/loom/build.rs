//! Sets `cfg(loom)` for this package alone. `RUSTFLAGS` would rebuild every dependency.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(loom)");
    println!("cargo::rustc-cfg=loom");
}
