use hostalloc::device::{DeviceBuffer, ErrorKind, Stream};
use hostalloc::{Backend, PinnedBuffer};

use super::{backend, last_device, random_bytes};
use crate::MIB;
use crate::support::{assert_says, skip};

fn pinned_with(bytes: &[u8]) -> PinnedBuffer<u8> {
    let mut buffer = PinnedBuffer::for_overwrite(bytes.len()).unwrap();
    buffer.copy_from_slice(bytes);
    buffer
}

fn on_device(len: usize) -> DeviceBuffer {
    DeviceBuffer::zeroed(last_device(), len).unwrap()
}

#[test]
fn data_survives_every_direction() {
    let stream = Stream::new(last_device()).unwrap();
    for len in [0, 1, 4097, 3 * MIB + 1] {
        let data = random_bytes(len);
        let (_, first) = stream
            .copy(pinned_with(&data), on_device(len))
            .unwrap()
            .wait()
            .unwrap();
        let (_, second) = stream.copy(first, on_device(len)).unwrap().wait().unwrap();
        let returned = PinnedBuffer::<u8>::zeroed(len).unwrap();
        let (_, returned) = stream.copy(second, returned).unwrap().wait().unwrap();
        assert!(*returned == data, "{len} bytes changed on the way");
    }
}

#[test]
fn transfers_can_be_awaited_in_any_order_on_any_thread() {
    let stream = Stream::new(last_device()).unwrap();
    let start = |byte| {
        (
            byte,
            stream
                .copy(pinned_with(&[byte; 100]), on_device(100))
                .unwrap(),
        )
    };
    let transfers: Vec<_> = (1..=8).map(start).collect();
    std::thread::scope(|scope| {
        for (byte, transfer) in transfers.into_iter().rev() {
            scope.spawn(move || {
                let mut arrived = [0; 100];
                transfer.wait().unwrap().1.read(0, &mut arrived).unwrap();
                assert_eq!(arrived, [byte; 100]);
            });
        }
    });
}

#[test]
fn an_abandoned_transfer_never_writes_to_a_later_buffer() {
    const LEN: usize = 5 * MIB;
    for forget in [false, true] {
        let stream = Stream::new(last_device()).unwrap();
        let mut source = on_device(LEN);
        source.fill(0xFF).unwrap();
        let transfer = stream
            .copy(source, PinnedBuffer::<u8>::zeroed(LEN).unwrap())
            .unwrap();
        if forget {
            std::mem::forget(transfer)
        } else {
            drop(transfer)
        }
        let later = PinnedBuffer::<u8>::zeroed(LEN).unwrap();
        drop(stream);
        assert!(*later == vec![0; LEN]);
    }
}

#[test]
fn a_copy_that_cannot_start_gives_its_buffers_back() {
    let stream = Stream::new(last_device()).unwrap();
    let not_started = stream.copy(pinned_with(b"kept"), on_device(5)).unwrap_err();
    assert_eq!(not_started.error().kind(), ErrorKind::InvalidInput);
    assert_says(
        &not_started,
        "the source has 4 bytes, but the destination has 5",
    );
    let (kept, _) = not_started.into_buffers();
    assert_eq!(&*kept, b"kept");

    let not_started = stream.copy(kept, pinned_with(b"host")).unwrap_err();
    assert_says(not_started, "neither buffer is on the stream's device");
}

#[test]
fn a_buffer_of_another_back_end_is_turned_away() {
    if backend() == Backend::Host {
        return skip("only the host back end is present");
    }
    let stream = Stream::new(last_device()).unwrap();
    let foreign = PinnedBuffer::<u8>::zeroed_in(4, Backend::Host).unwrap();
    assert_says(
        stream.copy(foreign, on_device(4)).unwrap_err(),
        "a buffer of back end host",
    );
}
