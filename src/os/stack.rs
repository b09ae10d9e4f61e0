//! Return addresses, captured into an array. `std::backtrace` allocates, and takes a lock that a
//! panic also takes.

#![allow(unsafe_code)]

/// Without inlining, std alone can put twenty frames between an allocation and its user.
const DEEPEST: usize = if cfg!(debug_assertions) { 48 } else { 16 };

/// The innermost frames of a call stack. Unused entries are zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stack([usize; DEEPEST]);

impl Stack {
    /// Captures the frames that lie below the stack address `base`. Unwinding is the whole cost of
    /// tracing, so it pays to stop at the frame that entered the scope.
    #[inline(always)]
    pub fn capture(base: usize) -> Self {
        let mut frames = [0; DEEPEST];
        let mut depth = 0;
        let visit = |frame: &backtrace::Frame| {
            frames[depth] = frame.ip().addr();
            depth += 1;
            depth < DEEPEST && frame.sp().addr() < base
        };
        // SAFETY: the synchronisation that this skips protects dbghelp, which only 32-bit Windows
        // unwinds with. There nothing is captured.
        (!cfg!(all(windows, target_pointer_width = "32")))
            .then(|| unsafe { backtrace::trace_unsynchronized(visit) });
        Self(frames)
    }

    /// Innermost first.
    pub fn return_addresses(&self) -> impl Iterator<Item = usize> {
        self.0.into_iter().take_while(|&address| address != 0)
    }
}
