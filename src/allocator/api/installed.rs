//! Finds out whether `HostAlloc` is the global allocator.

use once_cell::race::OnceBool;

use crate::allocator::admission::policy;
use crate::allocator::heap;
use crate::os::WarnOnce;

pub const HOW_TO_INSTALL: &str =
    "`#[global_allocator] static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();`";

pub fn is_installed() -> bool {
    static INSTALLED: OnceBool = OnceBool::new();
    INSTALLED.get_or_init(|| {
        policy::get();
        heap::is_global()
    })
}

pub fn warn_unless_installed() {
    static WARNING: WarnOnce = WarnOnce::new();
    if !is_installed() {
        WARNING.say(format_args!(
            "the heap is not being counted; to count it, add {HOW_TO_INSTALL}"
        ));
    }
}
