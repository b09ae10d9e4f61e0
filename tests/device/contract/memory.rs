use hostalloc::PinnedBuffer;
use hostalloc::device::{DeviceBuffer, ErrorKind};

use super::{backend, devices, last_device};
use crate::MIB;
use crate::support::assert_says;

#[test]
fn devices_have_ordinals_and_names() {
    for (ordinal, device) in devices().into_iter().enumerate() {
        assert_eq!(backend().device(ordinal).unwrap(), device);
        assert_eq!(device.to_string(), format!("{}:{ordinal}", backend()));
        assert!(!device.name().is_empty());
    }
}

#[test]
fn a_bad_ordinal_gives_the_device_count() {
    let count = devices().len();
    for ordinal in [count, 1 << 32, usize::MAX] {
        let error = backend().device(ordinal).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert_says(error, &format!("has {count} device"));
    }
}

#[test]
fn device_memory_is_zeroed_filled_written_and_read() {
    let mut buffer = DeviceBuffer::zeroed(last_device(), 9).unwrap();
    let mut bytes = [1_u8; 9];
    buffer.read(0, &mut bytes).unwrap();
    assert_eq!(bytes, [0; 9]);

    buffer.fill(0xAB).unwrap();
    buffer.write(3, &[0x0101_u16, 0x0202]).unwrap();
    buffer.read(2, &mut bytes[..6]).unwrap();
    assert_eq!(bytes, [0xAB, 1, 1, 2, 2, 0xAB, 0, 0, 0]);
}

#[test]
fn a_range_outside_a_device_buffer_is_an_error() {
    let mut buffer = DeviceBuffer::zeroed(last_device(), 8).unwrap();
    buffer.write(4, &[0_u32]).unwrap();
    for offset in [5, usize::MAX] {
        assert_says(buffer.write(offset, &[0_u32]).unwrap_err(), "do not fit");
        assert_says(buffer.read(offset, &mut [0_u32]).unwrap_err(), "do not fit");
    }
}

#[test]
fn a_full_device_is_an_error_that_passes() {
    let error = DeviceBuffer::zeroed(last_device(), 1 << 46).unwrap_err();
    assert!(
        matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Refused),
        "{error}"
    );
    DeviceBuffer::zeroed(last_device(), 1).unwrap();
}

#[test]
fn pinned_buffers_are_zeroed_aligned_and_apart() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut live: Vec<(u8, PinnedBuffer<u8>)> = Vec::new();
    for mark in 1..=u8::MAX {
        let magnitude = 1 << random.u32(0..=22);
        let len = random.usize(1..=magnitude);
        let mut buffer = PinnedBuffer::<u8>::zeroed(len).unwrap();
        assert!(
            *buffer == vec![0; len],
            "a buffer of {len} bytes shows old data"
        );
        assert!(
            buffer
                .as_ptr()
                .addr()
                .is_multiple_of(if len < 4096 { 64 } else { 4096 })
        );
        buffer.fill(mark);
        live.push((mark, buffer));
        if live.len() > 20 {
            let (mark, buffer) = live.swap_remove(random.usize(..live.len()));
            assert!(*buffer == vec![mark; buffer.len()], "two buffers overlap");
        }
    }
}

#[test]
fn threads_share_the_pool() {
    std::thread::scope(|scope| {
        for mark in 0..8_u64 {
            scope.spawn(move || {
                for round in 0..200 {
                    let len = [8, 512, MIB / 32][round % 3];
                    let mut buffer = PinnedBuffer::<u64>::for_overwrite(len).unwrap();
                    (buffer[0], buffer[len - 1]) = (mark, mark);
                    if round % 50 == 0 {
                        hostalloc::trim_pinned();
                    }
                    std::thread::yield_now();
                    assert_eq!((buffer[0], buffer[len - 1]), (mark, mark));
                }
            });
        }
    });
}
