//! Saving and restoring a thread's current context.

#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use super::driver::Context;
use super::runtime::{Runtime, is_exiting};
use super::{Backend, Device, Error};

/// Puts the thread's current context back when dropped, in a panic too.
///
/// A thread that had no context has none afterwards, except on Ascend, where ACL cannot unbind
/// one. If the context cannot be restored, the guard prints why and aborts the process, since
/// later work would run on the wrong device.
///
/// Do not destroy a context of your own making while a guard has it saved. CUDA has no way to
/// retain one, and does not notice when a destroyed one is restored.
///
/// ```
/// use hostalloc::{Backend, DeviceGuard};
///
/// let backend = Backend::Host;
/// let guard = DeviceGuard::new(backend.device(3)?)?;
/// assert_eq!(backend.current_device()?, Some(backend.device(3)?));
/// drop(guard);
/// assert_eq!(backend.current_device()?, None);
/// # Ok::<(), hostalloc::Error>(())
/// ```
#[must_use = "the context is restored as soon as the guard is dropped"]
pub struct DeviceGuard {
    runtime: &'static Runtime,
    saved: Context,
    has_entered: bool,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl DeviceGuard {
    /// Saves the current context, and makes `device`'s primary context current.
    ///
    /// A primary context is retained once, and kept for the life of the process.
    pub fn new(device: Device) -> Result<Self, Error> {
        let mut guard = Self::save_in(device.runtime)?;
        let context = device.primary_context()?;
        // SAFETY: the context came from this driver's `retain_context`.
        unsafe { guard.runtime.driver()?.enter_context(context) }?;
        guard.has_entered = true;
        Ok(guard)
    }

    /// Only saves the current context, to call code that may change it.
    pub fn save(backend: Backend) -> Result<Self, Error> {
        Self::save_in(backend.runtime()?)
    }

    fn save_in(runtime: &'static Runtime) -> Result<Self, Error> {
        Ok(Self {
            runtime,
            saved: runtime.driver()?.current_context()?,
            has_entered: false,
            stays_on_its_thread: PhantomData,
        })
    }
}

impl Drop for DeviceGuard {
    fn drop(&mut self) {
        let driver = self.runtime.driver();
        // SAFETY: the context came from this driver's `current_context`, on this thread.
        let restored = driver.and_then(|driver| unsafe {
            match self.has_entered {
                true => driver.leave_context(self.saved),
                false => driver.set_context(self.saved),
            }
        });
        if let Err(error) = restored
            && !is_exiting()
        {
            error.warn("aborting, as the thread's device context cannot be restored");
            std::process::abort();
        }
    }
}

impl fmt::Debug for DeviceGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceGuard")
            .field("backend", &self.runtime.backend)
            .finish_non_exhaustive()
    }
}
