//! Counts real work, handles a refusal, and sends pinned memory to a device and back.
//!
//! Try it under a limit, too: `HOSTALLOC_LIMIT=100MiB cargo run --release --example quickstart`.

use std::collections::HashMap;
use std::process::ExitCode;

use hostalloc::device::{DeviceBuffer, Stream};
use hostalloc::{Backend, HostAlloc, PinnedBuffer, bytes_in_use};

#[global_allocator]
static ALLOC: HostAlloc = HostAlloc::system();

fn main() -> ExitCode {
    println!("Bytes in use");
    count_real_work();
    handle_a_refusal();
    if let Err(error) = round_trip() {
        eprintln!("The round trip failed: {error}");
        return ExitCode::FAILURE;
    }
    println!("\n{}", hostalloc::stats());
    ExitCode::SUCCESS
}

fn count_real_work() {
    println!("{:>10} at the start", bytes_in_use());
    let squares: HashMap<u64, String> = (0..100_000).map(|n| (n, (n * n).to_string())).collect();
    println!(
        "{:>10} with {} strings in a map",
        bytes_in_use(),
        squares.len()
    );
    drop(squares);
    println!("{:>10} after dropping it\n", bytes_in_use());
}

/// `vec![0.0; n * n]` would abort the process here, or have it killed later.
fn handle_a_refusal() {
    for n in [2_000_000_usize, 2_000] {
        match hostalloc::try_zeroed_vec::<f32>(n.saturating_mul(n)) {
            Ok(_matrix) => println!("A {n} x {n} matrix fits."),
            Err(_refusal) => println!("A {n} x {n} matrix was refused, and the program goes on."),
        }
    }
}

fn round_trip() -> Result<(), Box<dyn std::error::Error>> {
    const LEN: usize = 1 << 20;
    let device = Backend::selected()?.device(0)?;
    println!("\nBack end: {} ({})", device.backend(), device.name());

    let mut sent = PinnedBuffer::<u32>::for_overwrite(LEN)?;
    for (element, value) in sent.iter_mut().zip(1..) {
        *element = value;
    }
    let on_device = DeviceBuffer::zeroed(device, size_of_val(&*sent))?;
    let received = PinnedBuffer::<u32>::zeroed(LEN)?;

    // A copy owns its buffers while it is in flight, and `wait` gives them back.
    let stream = Stream::new(device)?;
    let (sent, on_device) = stream.copy(sent, on_device)?.wait()?;
    let (on_device, received) = stream.copy(on_device, received)?.wait()?;

    if *sent != *received {
        return Err("the data changed on the way".into());
    }
    println!(
        "{} pinned bytes went to {device} and back, and every one matches.",
        on_device.len()
    );
    if !(sent.is_locked() && received.is_locked()) {
        println!("Not all of them were locked, since the system caps that (ulimit -l).");
    }
    Ok(())
}
