//! One device of a loaded back end.

use std::fmt;

use super::driver::{CaptureMode, Context, Driver, Peer};
use super::runtime::{Runtime, is_exiting};
use super::{Backend, DeviceGuard, Error};
use crate::allocator::admission::internal;

/// A GPU, an NPU or a software device, from [`Backend::device`]. It displays as `cuda:0`.
#[derive(Clone, Copy)]
pub struct Device {
    pub(super) runtime: &'static Runtime,
    ordinal: usize,
}

impl Device {
    pub(super) fn new(runtime: &'static Runtime, ordinal: usize) -> Result<Self, Error> {
        let count = runtime.device_names.len();
        if ordinal >= count {
            let plural = if count == 1 { "" } else { "s" };
            return Err(Error::invalid(format!(
                "no device {ordinal}: back end {} has {count} device{plural}, numbered from 0",
                runtime.backend
            )));
        }
        Ok(Self { runtime, ordinal })
    }

    pub(super) fn all(runtime: &'static Runtime) -> impl Iterator<Item = Self> {
        (0..runtime.device_names.len()).map(move |ordinal| Self { runtime, ordinal })
    }

    /// Every device of this back end, starting with this one.
    pub(crate) fn and_siblings(self) -> Vec<Self> {
        let mut devices: Vec<_> = Self::all(self.runtime).collect();
        devices.rotate_left(self.ordinal);
        devices
    }

    /// The back end that drives it.
    pub fn backend(self) -> Backend {
        self.runtime.backend
    }

    /// Its number within the back end, from 0.
    pub fn ordinal(self) -> usize {
        self.ordinal
    }

    /// The vendor's name for it.
    pub fn name(self) -> &'static str {
        &self.runtime.device_names[self.ordinal]
    }

    /// Whether this device can reach `peer`'s memory directly. No device is its own peer.
    pub fn can_access_peer(self, peer: Self) -> Result<bool, Error> {
        if self == peer || self.backend() != peer.backend() {
            return Ok(false);
        }
        self.call(|driver| driver.can_access_peer(self.ordinal, peer.ordinal))
    }

    /// Lets this device reach `peer`'s memory, one way. Returns `false` if it already could.
    pub fn enable_peer_access(self, peer: Self) -> Result<bool, Error> {
        self.set_peer_access(peer, true)
    }

    /// Undoes [`enable_peer_access`](Self::enable_peer_access). Returns `false` if access was off.
    pub fn disable_peer_access(self, peer: Self) -> Result<bool, Error> {
        self.set_peer_access(peer, false)
    }

    fn set_peer_access(self, peer: Self, enabled: bool) -> Result<bool, Error> {
        if !self.can_access_peer(peer)? {
            return Err(Error::invalid(format!("{peer} is not a peer of {self}")));
        }
        let peer = Peer {
            ordinal: peer.ordinal,
            context: peer.call(|_| peer.primary_context())?,
        };
        self.call(|driver| driver.set_peer_access(peer, enabled))
    }

    pub(super) fn primary_context(self) -> Result<Context, Error> {
        self.runtime.primary_context(self.ordinal)
    }

    /// Runs driver calls with this device current. What a driver allocates is no test's leak.
    pub(crate) fn call<R>(
        self,
        calls: impl FnOnce(&dyn Driver) -> Result<R, Error>,
    ) -> Result<R, Error> {
        internal(|| {
            let _guard = DeviceGuard::new(self)?;
            calls(self.runtime.driver()?)
        })
    }

    /// [`call`](Self::call) for calls that queue no work. Made in the thread's usual mode, they
    /// would fail while any thread captures a graph, and spoil that capture.
    pub(crate) fn call_beside_captures<R>(
        self,
        calls: impl FnOnce(&dyn Driver) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.call(|driver| {
            let usual = driver.exchange_capture_mode(CaptureMode::RELAXED);
            let result = calls(driver);
            driver.exchange_capture_mode(usual);
            result
        })
    }

    /// A call for destructors. Returns whether `what` was released; if not, it leaks.
    pub(crate) fn release(
        self,
        what: &str,
        calls: impl FnOnce(&dyn Driver) -> Result<(), Error>,
    ) -> bool {
        let result = self.call_beside_captures(calls);
        if let Err(error) = &result
            && !is_exiting()
        {
            error.warn(&format!("leaked {what} of {self}"));
        }
        result.is_ok()
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        (self.backend(), self.ordinal) == (other.backend(), other.ordinal)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.backend(), self.ordinal)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({})", self.name())
    }
}
