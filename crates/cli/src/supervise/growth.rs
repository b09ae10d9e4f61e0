//! Whether a figure is on the rise.

use std::time::Instant;

use crate::policy::margins::{GROWTH_BYTES, GROWTH_LASTS};

/// When it last grew, and what it was then.
#[derive(Default)]
pub struct Growth(Option<(Instant, usize)>);

impl Growth {
    pub fn note(&mut self, bytes: usize) {
        match &mut self.0 {
            Some((_, then)) if bytes < *then + GROWTH_BYTES => *then = bytes.min(*then),
            None if bytes < GROWTH_BYTES => {}
            grew => *grew = Some((Instant::now(), bytes)),
        }
    }

    pub fn is_recent(&self) -> bool {
        self.0.is_some_and(|(at, _)| at.elapsed() < GROWTH_LASTS)
    }
}
