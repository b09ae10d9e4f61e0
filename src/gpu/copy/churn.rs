//! 51 transfers at once, each on its own thread and stream, among 8 devices and 2 pinned buffers.
//!
//! The transfers are those of HIP's queue churn test. There they overwrite each other; here each
//! has its own spans, so that all can be checked.

use std::sync::RwLock;
use std::thread;

use super::guarded::{Buffer, GUARD, GuardedSpan, Poison, Staging, guarded_bytes};
use super::pattern::Pattern;
use super::peer::with_peer_access;
use super::run::{Run, Stop, verify};
use crate::gpu::device::{Device, Error, Stream};
use crate::os::Bytes;

const DEVICE_BUFFERS: usize = 8;
const PINNED_BUFFERS: usize = 2;
/// The most transfers that start or end in one buffer.
const SPANS_PER_BUFFER: usize = 11;
const LEAST_SIZE: usize = SPANS_PER_BUFFER * guarded_bytes(GUARD);

/// (source, destination), numbering the device buffers first and then the pinned ones. Each device
/// sends to itself and to every later buffer, except that the original leaves out 2 to 2.
fn routes() -> impl Iterator<Item = (usize, usize)> {
    (0..DEVICE_BUFFERS)
        .flat_map(|from| (from..DEVICE_BUFFERS + PINNED_BUFFERS).map(move |to| (from, to)))
        .filter(|&route| route != (2, 2))
}

pub(super) fn run(run: &mut Run) -> Result<(), Stop> {
    let mut devices = run.device.and_siblings();
    devices.truncate(DEVICE_BUFFERS);
    if devices.len() < DEVICE_BUFFERS {
        let (count, plural) = (devices.len(), if devices.len() == 1 { "" } else { "s" });
        run.notes.push(format!(
            "the {DEVICE_BUFFERS} device buffers were folded onto {count} device{plural}"
        ));
    }
    if run.size_bytes < LEAST_SIZE {
        run.size_bytes = LEAST_SIZE;
        run.notes.push(format!(
            "the size was raised to {}, the least that fits",
            Bytes(LEAST_SIZE)
        ));
    }
    let mut peers = Vec::new();
    for &device in &devices {
        for &peer in &devices {
            if device.can_access_peer(peer)? {
                peers.push((device, peer));
            }
        }
    }
    with_peer_access(peers, || churn(run, &devices))
}

fn churn(run: &mut Run, devices: &[Device]) -> Result<(), Stop> {
    let (backend, size) = (run.device.backend(), run.size_bytes);
    let device_of = |buffer: usize| devices[buffer % devices.len()];
    let bytes = size / SPANS_PER_BUFFER / GUARD * GUARD;
    let mut buffers = Vec::new();
    for index in 0..DEVICE_BUFFERS + PINNED_BUFFERS {
        let buffer = match index {
            ..DEVICE_BUFFERS => Buffer::on(device_of(index), size)?,
            _ => Buffer::pinned(backend, size)?,
        };
        buffers.push(buffer.into_spans(bytes));
    }
    let staging = &mut Staging::new(backend, bytes)?;
    let mut span_of = |buffer: usize| buffers[buffer].next().expect("a span for every route");

    let count = routes().count();
    let mut transfers = Vec::new();
    for (seed, (source, destination)) in (0..).zip(routes()) {
        let (mut from, mut to) = (span_of(source), span_of(destination));
        from.load(Pattern::new(seed), staging)?;
        to.poison(Pattern::new(seed), Poison::FIRST_STOP, staging)?;
        transfers.push((Stream::new(device_of(source))?, from, to));
        run.advance(transfers.len(), 2 * count);
    }

    let total_bytes = transfers.iter().map(|(_, from, _)| from.data().len).sum();
    let finished = all_at_once(run, total_bytes, transfers)?;
    for (index, (from, to)) in finished.iter().enumerate() {
        verify(
            to,
            format_args!("transfer {index}, {from} to {to}"),
            staging,
        )?;
        verify(
            from,
            format_args!("the source of transfer {index}, on {from}"),
            staging,
        )?;
        run.advance(count + index + 1, 2 * count);
    }
    Ok(())
}

fn all_at_once(
    run: &mut Run,
    total_bytes: usize,
    transfers: Vec<(Stream, GuardedSpan, GuardedSpan)>,
) -> Result<Vec<(GuardedSpan, GuardedSpan)>, Error> {
    // Unlike a barrier, a gate also opens if only some of the threads could start.
    let gate = &RwLock::new(());
    thread::scope(|scope| {
        let closed = gate.write();
        let mut threads = Vec::new();
        for (stream, from, to) in transfers {
            let transfer = move || {
                drop(gate.read());
                stream.copy(from, to)?.wait()
            };
            let thread = thread::Builder::new().spawn_scoped(scope, transfer);
            threads.push(thread.map_err(|cause| Error::system("start a thread", cause))?);
        }
        run.timed(total_bytes, || {
            drop(closed);
            let joined = threads.into_iter().map(|thread| thread.join());
            joined
                .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_are_16_transfers_to_the_host_and_35_between_devices() {
        let to_host = routes().filter(|&(_, to)| to >= DEVICE_BUFFERS).count();
        assert_eq!((to_host, routes().count() - to_host), (16, 35));
    }
}
