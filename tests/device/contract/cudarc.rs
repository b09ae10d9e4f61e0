use cudarc::driver::CudaContext;
use cudarc::driver::result::ctx;
use hostalloc::device::DeviceBuffer;
use hostalloc::{Backend, PinnedBuffer};

use super::{backend, last_device};
use crate::MIB;
use crate::support::skip;

fn has_real_gpu() -> bool {
    backend() == Backend::Cuda && !last_device().name().starts_with("Stand-in")
}

#[test]
fn a_destroyed_context_that_is_still_current_does_no_harm() {
    if !has_real_gpu() {
        return skip("it needs a real NVIDIA GPU");
    }
    for _ in 0..5 {
        let context = CudaContext::new_non_primary(0, 0).unwrap();
        let destroyed = context.cu_ctx();
        std::thread::spawn(|| drop(context)).join().unwrap();
        drop(DeviceBuffer::zeroed(last_device(), MIB).unwrap());
        assert_eq!(ctx::get_current().unwrap(), Some(destroyed));
    }
}

#[test]
fn cudarc_copies_pinned_buffers_and_waits_for_them() {
    if !has_real_gpu() {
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
