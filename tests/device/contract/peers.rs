//! Peer access, and the copy tests, which use it.

use hostalloc::copy::{Options, Outcome, Report, Test};
use hostalloc::device::{Device, DeviceBuffer, Stream};
use parking_lot::Mutex;

use super::{backend, devices, last_device, random_bytes};
use crate::MIB;
use crate::support::{assert_says, skip};

/// Peer access belongs to the whole process.
static PEER_ACCESS: Mutex<()> = Mutex::new(());

fn peers() -> Option<(Device, Device)> {
    let first = devices()[0];
    let peer = devices()
        .into_iter()
        .find(|&peer| first.can_access_peer(peer).unwrap());
    if peer.is_none() {
        skip("no two devices are peers");
    }
    Some((first, peer?))
}

fn run(test: Test) -> Report {
    let dir = tempfile::tempdir().unwrap();
    let mut options = Options::default();
    options.size_bytes = MIB / 4 + 1;
    options.backend = Some(backend());
    options.dir = dir.path().into();
    let report = test.run(&options).unwrap();
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    report
}

fn assert_passes(test: Test) {
    let report = run(test);
    assert!(matches!(report.outcome, Outcome::Passed), "{report}");
    assert!(report.gigabytes_per_second().unwrap() > 0.0);
    assert_says(report, backend().name());
}

#[test]
fn no_device_is_its_own_peer() {
    let device = last_device();
    assert!(!device.can_access_peer(device).unwrap());
    assert_says(
        device.enable_peer_access(device).unwrap_err(),
        "is not a peer of",
    );
}

#[test]
fn enabling_or_disabling_twice_is_no_error() {
    let Some((first, peer)) = peers() else { return };
    let _alone = PEER_ACCESS.lock();
    assert!(first.enable_peer_access(peer).unwrap());
    assert!(!first.enable_peer_access(peer).unwrap());
    assert!(
        !peer.disable_peer_access(first).unwrap(),
        "access goes one way"
    );
    assert!(first.disable_peer_access(peer).unwrap());
    assert!(!first.disable_peer_access(peer).unwrap());
}

#[test]
fn devices_copy_to_each_other_without_peer_access() {
    let _alone = PEER_ACCESS.lock();
    let data = random_bytes(2 * MIB + 5);
    let mut source = DeviceBuffer::zeroed(devices()[0], data.len()).unwrap();
    source.write(0, &data).unwrap();
    let destination = DeviceBuffer::zeroed(last_device(), data.len()).unwrap();
    let stream = Stream::new(devices()[0]).unwrap();
    let (_, destination) = stream.copy(source, destination).unwrap().wait().unwrap();
    let mut arrived = vec![0; data.len()];
    destination.read(0, &mut arrived).unwrap();
    assert!(arrived == data);
}

#[test]
fn the_round_trip_test_passes() {
    assert_passes(Test::RoundTrip);
}

#[test]
fn the_file_test_passes() {
    assert_passes(Test::File);
}

#[test]
fn the_churn_test_passes() {
    let _alone = PEER_ACCESS.lock();
    assert_passes(Test::Churn);
}

#[test]
fn the_peer_test_passes_and_leaves_access_as_it_was() {
    let _alone = PEER_ACCESS.lock();
    let Some((first, peer)) = peers() else {
        return assert!(matches!(run(Test::Peer).outcome, Outcome::Skipped(_)));
    };
    first.enable_peer_access(peer).unwrap();
    assert_passes(Test::Peer);
    assert!(first.disable_peer_access(peer).unwrap());
    assert!(!peer.disable_peer_access(first).unwrap());
}
