//! Lets cudarc 0.19's copy calls take a [`PinnedBuffer`].

#![allow(unsafe_code)]

use bytemuck::Pod;
use cudarc::driver::{CudaStream, HostSlice, SyncOnDrop};

use super::PinnedBuffer;

/// cudarc only borrows the buffer, and a copy of pinned memory really is asynchronous. So each
/// call waits for its stream before it returns, or the buffer could be read or freed mid-copy.
impl<T: Pod> HostSlice<T> for PinnedBuffer<T> {
    fn len(&self) -> usize {
        <[T]>::len(self)
    }

    unsafe fn stream_synced_slice<'a>(
        &'a self,
        stream: &'a CudaStream,
    ) -> (&'a [T], SyncOnDrop<'a>) {
        (self, SyncOnDrop::sync_stream(stream))
    }

    unsafe fn stream_synced_mut_slice<'a>(
        &'a mut self,
        stream: &'a CudaStream,
    ) -> (&'a mut [T], SyncOnDrop<'a>) {
        (self, SyncOnDrop::sync_stream(stream))
    }
}
