use cudarc::driver::CudaContext;
use hostalloc::{Backend, PinnedBuffer};

use super::{backend, last_device};
use crate::MIB;
use crate::support::skip;

#[test]
fn cudarc_copies_pinned_buffers_and_waits_for_them() {
    if backend() != Backend::Cuda || last_device().name().starts_with("Stand-in") {
        return skip("it needs a real NVIDIA GPU");
    }
    // Large enough that the copy would still be running if the call did not wait.
    const LEN: usize = 16 * MIB;
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let mut source = PinnedBuffer::<u32>::for_overwrite(LEN).unwrap();
    source
        .iter_mut()
        .zip(1..)
        .for_each(|(element, value)| *element = value);
    let mut returned = PinnedBuffer::<u32>::zeroed(LEN).unwrap();

    let on_device = stream.clone_htod(&source).unwrap();
    source[LEN - 1] = 0;
    stream.memcpy_dtoh(&on_device, &mut returned).unwrap();
    assert_eq!(returned[LEN - 1], LEN as u32);
    assert!(returned.iter().copied().eq(1..=LEN as u32));
}
