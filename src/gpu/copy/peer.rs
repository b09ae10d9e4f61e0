//! One device to another with peer access on, and from there to pinned memory.

use super::guarded::{Buffer, Poison, Staging, guarded_bytes};
use super::pattern::Pattern;
use super::run::{Run, Stop, verify};
use crate::gpu::device::{Device, Error, Stream};

pub(super) fn run(run: &mut Run) -> Result<(), Stop> {
    let (first, second) = (run.device, find_peer(run.device)?);
    with_peer_access([(first, second), (second, first)], || copy(run, second))
}

fn find_peer(device: Device) -> Result<Device, Stop> {
    let others = device.and_siblings().split_off(1);
    for &other in &others {
        if device.can_access_peer(other)? && other.can_access_peer(device)? {
            return Ok(other);
        }
    }
    Err(Stop::Skipped(match others.len() {
        0 => "it needs two devices, and there is one".into(),
        _ => format!("no device has peer access to and from {device}"),
    }))
}

fn copy(run: &mut Run, peer: Device) -> Result<(), Stop> {
    let (backend, bytes) = (peer.backend(), guarded_bytes(run.size_bytes));
    let mut source = Buffer::on(run.device, bytes)?.into_span();
    let mut on_peer = Buffer::on(peer, bytes)?.into_span();
    let mut pinned = Buffer::pinned(backend, bytes)?.into_span();
    let staging = &mut Staging::new(backend, bytes)?;
    let (stream, peer_stream) = (Stream::new(run.device)?, Stream::new(peer)?);
    run.notes
        .push(format!("the rate is from {source} to {on_peer}"));

    let pattern = Pattern::new(0);
    source.load(pattern, staging)?;
    on_peer.poison(pattern, Poison::FIRST_STOP, staging)?;
    pinned.poison(pattern, Poison::SECOND_STOP, staging)?;
    run.advance(1, 3);
    let (_source, on_peer) = run.hop(&stream, source, on_peer, staging)?;
    run.advance(2, 3);
    let (on_peer, pinned) = peer_stream
        .copy(on_peer, pinned)
        .map_err(Error::from)?
        .wait()?;
    verify(&pinned, format_args!("{on_peer} to {pinned}"), staging)
}

/// Runs `test` with each (device, peer) pair enabled, and then leaves access as it was found.
pub(super) fn with_peer_access(
    pairs: impl IntoIterator<Item = (Device, Device)>,
    test: impl FnOnce() -> Result<(), Stop>,
) -> Result<(), Stop> {
    let mut ours = Vec::new();
    let enabled = pairs.into_iter().try_for_each(|(device, peer)| {
        if device.enable_peer_access(peer)? {
            ours.push((device, peer));
        }
        Ok(())
    });
    let mut result = enabled.and_then(|()| test());
    for (device, peer) in ours {
        if let Err(error) = device.disable_peer_access(peer) {
            result = result.and(Err(error.into()));
        }
    }
    result
}
