//! The back ends, and the choice among them.

use std::fmt;

use once_cell::sync::OnceCell;

use super::driver::PinStatus;
use super::runtime::Runtime;
use super::{Device, Error, ErrorKind, drivers};
use crate::allocator::admission::internal;
use crate::settings::{self, BackendChoice};

/// A family of devices, and the library that drives them.
///
/// Each loads when first used. One that is absent gives an error and never stands in for another.
///
/// ```
/// for backend in hostalloc::Backend::ALL {
///     match backend.devices() {
///         Ok(devices) => println!("{backend}: {} x {}", devices.len(), devices[0].name()),
///         Err(why_not) => println!("{why_not}"),
///     }
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// NVIDIA GPUs, through the CUDA driver.
    Cuda,
    /// AMD GPUs, through the HIP runtime.
    Hip,
    /// Huawei NPUs, through ACL.
    Ascend,
    /// Eight software devices in host memory. Always present.
    Host,
}

impl Backend {
    /// Every back end, in the order that `auto` tries them.
    pub const ALL: &[Self] = &[Self::Cuda, Self::Hip, Self::Ascend, Self::Host];

    /// The back end that `HOSTALLOC_BACKEND` names. Its default, `auto`, takes the first vendor
    /// that has a device, or `Host` if none has.
    ///
    /// # Errors
    /// If that back end is absent or broken.
    #[inline]
    pub fn selected() -> Result<Self, Error> {
        static SELECTED: OnceCell<Backend> = OnceCell::new();
        let select = || match Self::configured() {
            Some(backend) => backend.runtime().map(|_| backend),
            None => Self::detect(),
        };
        SELECTED.get_or_try_init(select).copied()
    }

    /// The first vendor that has a device, or `Host` if none has. This is `auto`.
    ///
    /// # Errors
    /// If a vendor's library is installed but broken, so that a sick GPU is not taken for none.
    pub(crate) fn detect() -> Result<Self, Error> {
        for &backend in Self::ALL {
            match backend.runtime() {
                Ok(_) => return Ok(backend),
                Err(error) if error.kind() == ErrorKind::Absent => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Self::Host)
    }

    /// What `HOSTALLOC_BACKEND` names, unless that is `auto`.
    pub(crate) fn configured() -> Option<Self> {
        match settings::get().backend {
            BackendChoice::Auto => None,
            BackendChoice::Cuda => Some(Self::Cuda),
            BackendChoice::Hip => Some(Self::Hip),
            BackendChoice::Ascend => Some(Self::Ascend),
            BackendChoice::Host => Some(Self::Host),
        }
    }

    /// Its name in settings and output: `cuda`, `hip`, `ascend` or `host`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::Ascend => "ascend",
            Self::Host => "host",
        }
    }

    /// Its devices, by ordinal. There is at least one.
    ///
    /// # Errors
    /// [`ErrorKind::Absent`] if there is no device or no library, with the names tried;
    /// [`ErrorKind::Driver`] if the library is broken.
    pub fn devices(self) -> Result<Vec<Device>, Error> {
        Ok(Device::all(self.runtime()?).collect())
    }

    /// One device.
    ///
    /// # Errors
    /// As for [`devices`](Self::devices). A bad ordinal's error gives the device count.
    pub fn device(self, ordinal: usize) -> Result<Device, Error> {
        Device::new(self.runtime()?, ordinal)
    }

    /// The calling thread's current device, if it has one.
    pub fn current_device(self) -> Result<Option<Device>, Error> {
        let ordinal = self.runtime()?.driver()?.current_device()?;
        ordinal.map(|ordinal| self.device(ordinal)).transpose()
    }

    /// What has become of memory that this back end pinned.
    #[inline]
    pub(crate) fn pin_status(self, address: usize) -> PinStatus {
        let driver = self.runtime().and_then(Runtime::driver);
        driver.map_or(PinStatus::Unknown, |driver| driver.pin_status(address))
    }

    pub(super) fn runtime(self) -> Result<&'static Runtime, Error> {
        static LOADED: [OnceCell<Result<Runtime, Error>>; Backend::ALL.len()] =
            [const { OnceCell::new() }; Backend::ALL.len()];
        let loaded = LOADED[self as usize].get_or_init(|| internal(|| self.load()));
        loaded.as_ref().map_err(Error::clone)
    }

    fn load(self) -> Result<Runtime, Error> {
        let driver = match self {
            Self::Cuda => drivers::cuda::load(),
            Self::Hip => drivers::hip::load(),
            Self::Ascend => drivers::ascend::load(),
            Self::Host => Ok(drivers::host::load()),
        };
        driver
            .and_then(|driver| Runtime::new(self, driver))
            .map_err(|error| error.context(format_args!("back end {self}")))
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
