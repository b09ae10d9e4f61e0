use std::error::Error;
use std::{fmt, io};

use hostalloc::{Refusal, try_vec};

use crate::{MIB, zeros};

#[hostalloc::test(needs = "1000TiB")]
fn needs_too_much() {
    unreachable!();
}

#[hostalloc::test(needs = "1GiB")]
#[should_panic]
fn needs_too_much_to_panic() {}

#[hostalloc::test]
fn returns_a_refusal() -> Result<(), Refusal> {
    try_vec(0u8, 300 * MIB).map(drop)
}

#[hostalloc::test(no_leaks)]
fn returns_a_boxed_refusal() -> Result<(), Box<dyn Error + Send + Sync>> {
    Ok(hostalloc::check(300 * MIB)?)
}

#[hostalloc::test]
fn returns_a_refusal_inside_an_io_error() -> io::Result<()> {
    hostalloc::check(300 * MIB).map_err(io::Error::other)
}

#[derive(Debug)]
struct Transparent(Refusal);

impl fmt::Display for Transparent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for Transparent {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source()
    }
}

#[hostalloc::test]
fn returns_a_refusal_behind_a_transparent_error() -> Result<(), Transparent> {
    hostalloc::check(300 * MIB).map_err(Transparent)
}

#[hostalloc::test(isolate, needs = "200MiB")]
fn aborts_within_its_needs() {
    // A thread that is unwinding is charged to no test, and so stands for a neighbour.
    struct Neighbour;
    impl Drop for Neighbour {
        fn drop(&mut self) {
            std::mem::forget(hostalloc::reserve(150 * MIB));
        }
    }
    drop(std::panic::catch_unwind(|| {
        let _neighbour = Neighbour;
        std::panic::resume_unwind(Box::new(()))
    }));
    zeros(150);
}
