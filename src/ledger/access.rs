//! Gives each thread its lane, takes it back when the thread ends, and guards `fork`.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use super::lanes::{Access, Frozen, Hold};
use super::lanes::{Lane, Lanes};
use super::shortcut::{self, OwnLane};
use crate::os::sync::{enable_light_fences, wait_for};
use crate::os::thread::{self, ExitHook};

pub(super) static LANES: Lanes = Lanes::new();

thread_local! {
    static PRIVATE: Cell<Option<&'static Lane>> = const { Cell::new(None) };
    static SHARED: Cell<Option<usize>> = const { Cell::new(None) };
}

#[inline]
pub fn own_lane() -> Option<OwnLane> {
    PRIVATE.get().map(OwnLane::new)
}

impl OwnLane {
    /// Holds the lane if that takes no waiting.
    #[inline]
    pub(super) fn try_hold(self) -> Option<Hold<'static>> {
        LANES.try_hold_private(self.0)
    }
}

#[inline]
pub(super) fn try_hold() -> Option<Hold<'static>> {
    own_lane()?.try_hold()
}

/// Holds this thread's lane. Holds do not nest.
#[inline]
pub fn hold() -> Hold<'static> {
    try_hold().unwrap_or_else(wait_for_lane)
}

pub fn freeze() -> Frozen<'static> {
    prepare();
    LANES.freeze()
}

/// The bytes that this thread has counted but not published, if its lane is private.
#[inline]
pub(super) fn own_unpublished() -> i64 {
    PRIVATE
        .get()
        .map_or(0, |lane| lane.unpublished.load(Relaxed))
}

#[cold]
fn wait_for_lane() -> Hold<'static> {
    if PRIVATE.get().is_none() && SHARED.get().is_none() {
        PRIVATE.set(
            prepare()
                .filter(|on_exit| on_exit.arm())
                .and_then(|_| LANES.claim()),
        );
        if PRIVATE.get().is_none() {
            use_shared_lane();
        }
    }
    wait_for(|| match SHARED.get() {
        // An attempt raises the lane's flag for a moment, which would keep the freezer waiting.
        _ if LANES.is_frozen() => None,
        Some(index) => LANES.try_hold_shared(index),
        None => try_hold(),
    })
}

/// Sets the process up, once. Gives the hook that private lanes need, if they can be had.
pub fn prepare() -> Option<&'static ExitHook> {
    static ON_EXIT: OnceLock<Option<ExitHook>> = OnceLock::new();
    let set_up = || {
        thread::around_fork(before_fork, after_fork, in_child);
        enable_light_fences()
            .then(|| ExitHook::new(on_thread_exit))
            .flatten()
    };
    ON_EXIT.get_or_init(set_up).as_ref()
}

fn use_shared_lane() {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    SHARED.set(Some(NEXT.fetch_add(1, Relaxed)));
}

extern "C" fn on_thread_exit(_: *mut std::ffi::c_void) {
    // Many threads can each free too little to reach a review of their own.
    super::map::review();
    // Other destructors may still allocate and free.
    shortcut::close();
    use_shared_lane();
    if let Some(lane) = PRIVATE.take() {
        lane.unclaim();
    }
}

extern "C" fn before_fork() {
    std::mem::forget(LANES.freeze());
}

extern "C" fn after_fork() {
    LANES.thaw();
}

extern "C" fn in_child() {
    LANES.forget_other_threads(PRIVATE.get());
    LANES.thaw();
}
