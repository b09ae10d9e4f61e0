//! What every back end must do.

mod copies;
#[cfg(feature = "cudarc-0-19")]
mod cudarc;
mod guard;
mod memory;
mod peers;

use hostalloc::Backend;
use hostalloc::device::Device;

fn backend() -> Backend {
    Backend::selected().unwrap()
}

fn devices() -> Vec<Device> {
    backend().devices().unwrap()
}

fn last_device() -> Device {
    devices().pop().unwrap()
}

fn random_bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}
