use std::sync::Barrier;
use std::{panic, thread};

use hostalloc::device::{Device, DeviceBuffer, Stream};
use hostalloc::{Backend, DeviceGuard, PinnedBuffer};

use super::{backend, devices, last_device};

fn current() -> Option<Device> {
    backend().current_device().unwrap()
}

/// ACL cannot unbind a thread, so there a thread starts with a context for guards to restore.
fn starting_context() -> Option<Device> {
    if backend() == Backend::Ascend {
        std::mem::forget(DeviceGuard::new(devices()[0]).unwrap());
    }
    current()
}

#[test]
fn a_new_thread_has_no_context_except_on_hip() {
    let expected = (backend() == Backend::Hip).then(|| devices()[0]);
    assert_eq!(thread::spawn(current).join().unwrap(), expected);
}

#[test]
fn nested_guards_restore_in_turn() {
    let before = starting_context();
    let outer = DeviceGuard::new(last_device()).unwrap();
    for device in devices() {
        let inner = DeviceGuard::new(device).unwrap();
        assert_eq!(current(), Some(device));
        drop(inner);
        assert_eq!(current(), Some(last_device()));
    }
    drop(outer);
    assert_eq!(current(), before);
}

#[test]
fn a_panic_restores_the_context() {
    let before = starting_context();
    let unwound = panic::catch_unwind(|| {
        let _guard = DeviceGuard::new(last_device()).unwrap();
        panic::resume_unwind(Box::new(current()));
    });
    assert_eq!(
        unwound.unwrap_err().downcast_ref(),
        Some(&Some(last_device()))
    );
    assert_eq!(current(), before);
}

#[test]
fn a_guard_can_just_save_and_restore() {
    let before = starting_context();
    let guard = DeviceGuard::save(backend()).unwrap();
    assert_eq!(current(), before);
    std::mem::forget(DeviceGuard::new(last_device()).unwrap());
    assert_eq!(current(), Some(last_device()));
    drop(guard);
    assert_eq!(current(), before);
}

#[test]
fn a_guard_undoes_any_number_of_changes() {
    for outer in [None, Some(devices()[0])] {
        starting_context();
        let _outer = outer.map(|device| DeviceGuard::new(device).unwrap());
        let before = current();
        let guard = DeviceGuard::new(last_device()).unwrap();
        for _ in 0..3 {
            std::mem::forget(DeviceGuard::new(last_device()).unwrap());
        }
        drop(guard);
        assert_eq!(current(), before);
    }
}

#[test]
fn our_calls_leave_the_context_alone() {
    let before = starting_context();
    let stream = Stream::new(last_device()).unwrap();
    let pinned = PinnedBuffer::<u8>::zeroed(700_000).unwrap();
    let on_device = DeviceBuffer::zeroed(last_device(), pinned.len()).unwrap();
    stream.copy(pinned, on_device).unwrap().wait().unwrap();
    drop(stream);
    hostalloc::trim_pinned();
    assert_eq!(current(), before);
}

/// The stand-ins abort if a context is retained twice.
#[test]
fn racing_threads_share_each_primary_context() {
    let start = Barrier::new(16);
    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                start.wait();
                for device in devices() {
                    let _guard = DeviceGuard::new(device).unwrap();
                    assert_eq!(current(), Some(device));
                }
            });
        }
    });
}
