//! Walks the calling thread's stack, and can neither crash nor hang in doing so.
//!
//! The system's unwinder trusts the unwind tables, and takes locks that its caller may hold. This
//! one has the kernel confirm each page of the stack before it reads there, reads tables only
//! within their module, and takes no lock of its own. It stops at a frame that it does not
//! understand, such as one of generated code.

mod machine;
mod module;
mod rule;
mod tables;

pub use machine::{SMALLEST_PAGE, is_readable, syscall};
pub use module::Module;

use crate::mix;
use rule::{Base, Place, Rule};

/// A call on the stack.
pub struct Call<'a> {
    /// Where it will return to.
    pub return_address: usize,
    /// The caller's stack pointer.
    pub stack_pointer: usize,
    /// The module that the caller lies in.
    pub module: &'a Module<'a>,
}

impl Call<'_> {
    /// The address of the calling function.
    pub fn function(&self) -> Option<usize> {
        Some(tables::find_entry(self.module, self.return_address.wrapping_sub(1))?.0)
    }
}

/// Gives `visit` each call, starting with the one to this function, until it returns false.
#[inline(never)]
pub fn walk(mut visit: impl FnMut(&Call<'_>) -> bool) {
    let here = machine::registers();
    let mut cursor = Cursor {
        pc: here.pc,
        sp: here.sp,
        fp: FramePointer::Value(here.fp),
        link: here.link,
        readable_page: here.sp / SMALLEST_PAGE,
    };
    // SAFETY: this code is running, so its module is loaded.
    let Some(mut module) = (unsafe { Module::at(cursor.pc) }) else {
        return;
    };
    while cursor.step(&module).is_some() {
        let call_site = cursor.pc.wrapping_sub(1);
        if call_site < module.code.start || call_site >= module.code.end {
            // SAFETY: code that this thread will return to stays loaded.
            match unsafe { Module::at(call_site) } {
                Some(found) => module = found,
                None => return,
            }
        }
        let call = Call {
            return_address: cursor.pc,
            stack_pointer: cursor.sp,
            module: &module,
        };
        if !visit(&call) {
            return;
        }
    }
}

/// It is read only when a rule needs it: Memcheck objects to reading one that was never set.
#[derive(Clone, Copy)]
enum FramePointer {
    Value(usize),
    StoredAt(usize),
    Lost,
}

struct Cursor {
    pc: usize,
    sp: usize,
    fp: FramePointer,
    link: usize,
    readable_page: usize,
}

impl Cursor {
    /// Moves to the caller. The stack pointer only rises, so every walk ends.
    #[inline]
    fn step(&mut self, module: &Module<'_>) -> Option<()> {
        // A call may be the last instruction of its function.
        let call_site = self.pc.wrapping_sub(1);
        let rule = Rule::cached(mix(module.identity, call_site as u64), || {
            tables::rule_at(module, call_site).unwrap_or(Rule::UNKNOWN)
        });
        let mut cfa = self.address_of(rule.cfa, 0)?;
        if rule.cfa_is_stored {
            cfa = self.read(cfa)?;
        }
        // Only the first frame can have its return address in a register, and no size.
        let link = core::mem::replace(&mut self.link, 0);
        if cfa < self.sp || cfa == self.sp && link == 0 {
            return None;
        }
        let return_address = match rule.return_address.base {
            Base::Unchanged => link,
            _ => {
                let address = self.address_of(rule.return_address, cfa)?;
                self.read(address)?
            }
        };
        if !matches!(rule.fp.base, Base::Unchanged) {
            self.fp = match self.address_of(rule.fp, cfa) {
                Some(address) => FramePointer::StoredAt(address),
                None => FramePointer::Lost,
            };
        }
        (self.pc, self.sp) = (return_address & machine::ADDRESS_MASK, cfa);
        Some(())
    }

    #[inline(always)]
    fn address_of(&mut self, place: Place, cfa: usize) -> Option<usize> {
        let base = match (place.base, self.fp) {
            (Base::Cfa, _) => cfa,
            (Base::Sp, _) => self.sp,
            (Base::Fp, FramePointer::Value(value)) => value,
            (Base::Fp, FramePointer::StoredAt(address)) => self.read(address)?,
            _ => return None,
        };
        Some(base.wrapping_add(place.offset as usize))
    }

    #[inline(always)]
    fn read(&mut self, address: usize) -> Option<usize> {
        let page = address / SMALLEST_PAGE;
        if address & 7 != 0 || page != self.readable_page && !is_readable(address) {
            return None;
        }
        self.readable_page = page;
        // SAFETY: the word is aligned, and its page can be read.
        Some(unsafe { machine::load(address) })
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::c_void;
    use std::hint::black_box;

    #[expect(improper_ctypes, reason = "C only passes the vector on")]
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            visit: extern "C" fn(*mut c_void, &mut Vec<usize>) -> i32,
            addresses: &mut Vec<usize>,
        ) -> i32;
        fn _Unwind_GetIP(context: *mut c_void) -> usize;
    }

    #[inline(never)]
    fn both_stacks() -> [Vec<usize>; 2] {
        extern "C" fn note(context: *mut c_void, addresses: &mut Vec<usize>) -> i32 {
            // SAFETY: the unwinder gave the context.
            addresses.extend(Some(unsafe { _Unwind_GetIP(context) }).filter(|&it| it != 0));
            0
        }
        let (mut ours, mut systems) = (Vec::new(), Vec::new());
        super::walk(|call| {
            assert!(!ours.is_empty() || call.function() == Some(both_stacks as *const () as usize));
            ours.push(call.return_address);
            true
        });
        // SAFETY: `note` takes the vector.
        unsafe { _Unwind_Backtrace(note, &mut systems) };
        [ours, systems]
    }

    #[inline(never)]
    fn descend(depth: usize) -> [Vec<usize>; 2] {
        #[repr(align(256))]
        struct Realigned([u8; 5000]);
        let large = Realigned([0; 5000]);
        black_box(&large.0);
        black_box(match depth {
            0 => both_stacks(),
            _ => descend(depth - 1),
        })
    }

    #[test]
    fn it_finds_the_frames_that_the_system_finds() {
        // The second walk is from the cache.
        for _ in 0..2 {
            let [ours, systems] = descend(20);
            assert!(ours.len() > 22);
            assert_eq!(ours[1..], systems[1..]);
        }
    }
}
