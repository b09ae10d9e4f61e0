//! A loaded back end: its driver, its devices and their primary contexts.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};

use once_cell::sync::OnceCell;

use super::driver::{Context, Driver};
use super::{Backend, Error, ErrorKind};

pub(super) struct Runtime {
    pub(super) backend: Backend,
    pub(super) device_names: Vec<String>,
    driver: Box<dyn Driver>,
    primary_contexts: Vec<OnceCell<Context>>,
}

impl Runtime {
    pub(super) fn new(backend: Backend, driver: Box<dyn Driver>) -> Result<Self, Error> {
        let device_names = driver.device_names()?;
        if device_names.is_empty() {
            return Err(Error::no_device());
        }
        watch_for_exit();
        Ok(Self {
            backend,
            primary_contexts: vec![OnceCell::new(); device_names.len()],
            device_names,
            driver,
        })
    }

    /// The only way to the driver, so that none is called while it tears itself down.
    pub(super) fn driver(&self) -> Result<&dyn Driver, Error> {
        if is_exiting() {
            return Err(Error::new(ErrorKind::Driver, "the process is exiting"));
        }
        Ok(&*self.driver)
    }

    /// Retained by the first thread that asks, and again after a reset. The thread's current
    /// context may change.
    pub(super) fn primary_context(&self, ordinal: usize) -> Result<Context, Error> {
        let driver = self.driver()?;
        let retain = || driver.retain_context(ordinal);
        // A reset keeps the context's address.
        let context = *self.primary_contexts[ordinal].get_or_try_init(retain)?;
        if driver.was_reset(ordinal) {
            return retain();
        }
        Ok(context)
    }
}

static EXITING: AtomicBool = AtomicBool::new(false);

pub(super) fn is_exiting() -> bool {
    EXITING.load(Ordering::Relaxed)
}

/// Exit handlers run newest first, so one added after a driver starts runs before the driver's.
fn watch_for_exit() {
    extern "C" fn note_exit() {
        EXITING.store(true, Ordering::Relaxed);
    }
    // SAFETY: the handler only stores to a static.
    unsafe { libc::atexit(note_exit) };
}
