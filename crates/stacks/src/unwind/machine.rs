//! What differs between processors: registers, system calls and weak symbols.

use core::arch::asm;

/// The registers that finding a caller needs.
pub(super) struct Registers {
    pub pc: usize,
    pub sp: usize,
    pub fp: usize,
    /// The link register, where there is one.
    pub link: usize,
}

#[cfg(target_arch = "x86_64")]
mod own {
    use super::{Registers, asm};

    // As DWARF numbers them.
    pub const FP: u64 = 6;
    pub const SP: u64 = 7;
    pub const ADDRESS_MASK: usize = usize::MAX;
    pub const SYS_FUTEX: usize = 202;

    #[inline(always)]
    pub(in crate::unwind) fn registers() -> Registers {
        let (pc, sp, fp);
        // SAFETY: it only copies registers.
        unsafe {
            asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") pc, out("rcx") sp, out("rdx") fp, options(nomem, preserves_flags));
        }
        let link = 0;
        Registers { pc, sp, fp, link }
    }

    /// Reads a word that belongs to no Rust object, out of the sight of sanitizers.
    ///
    /// # Safety
    /// The word can be read.
    #[inline(always)]
    pub unsafe fn load(address: usize) -> usize {
        let word;
        // SAFETY: the caller's promise.
        unsafe { asm!("mov {}, [{}]", out(reg) word, in(reg) address, options(readonly, nostack)) };
        word
    }

    /// Makes a system call, and leaves `errno` alone. An error is its number, negated.
    ///
    /// # Safety
    /// As for that call.
    #[inline(always)]
    pub unsafe fn syscall(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> isize {
        let result;
        // SAFETY: the caller's promise.
        unsafe {
            asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b,
                in("rdx") c, in("r10") d, in("r8") e, in("r9") f, lateout("rcx") _,
                lateout("r11") _, options(nostack));
        }
        result
    }

    /// The address of a symbol, or zero if no module defines it. Unlike a failed `dlsym`, this
    /// allocates nothing and leaves no message for `dlerror`.
    #[macro_export]
    macro_rules! weak_symbol {
        ($name:literal) => {{
            let address: usize;
            // SAFETY: it reads an entry that the linker or the loader has filled in.
            unsafe {
                core::arch::asm!(
                    concat!(".weak ", $name),
                    concat!("mov {}, qword ptr [rip + ", $name, "@GOTPCREL]"),
                    out(reg) address, options(pure, nomem, nostack, preserves_flags));
            }
            address
        }};
    }
}

#[cfg(target_arch = "aarch64")]
mod own {
    use super::{Registers, asm};

    // As DWARF numbers them.
    pub const FP: u64 = 29;
    pub const SP: u64 = 31;
    /// The bits above these may hold a return address's signature.
    pub const ADDRESS_MASK: usize = (1 << 48) - 1;
    pub const SYS_FUTEX: usize = 98;

    #[inline(always)]
    pub(in crate::unwind) fn registers() -> Registers {
        let (pc, sp, fp, link);
        // SAFETY: it only copies registers.
        unsafe {
            asm!("mov x1, sp", "adr x0, .", "mov x2, x29", "mov x3, x30", out("x0") pc,
                out("x1") sp, out("x2") fp, out("x3") link, options(nomem, preserves_flags));
        }
        Registers { pc, sp, fp, link }
    }

    /// Reads a word that belongs to no Rust object, out of the sight of sanitizers.
    ///
    /// # Safety
    /// The word can be read.
    #[inline(always)]
    pub unsafe fn load(address: usize) -> usize {
        let word;
        // SAFETY: the caller's promise.
        unsafe { asm!("ldr {}, [{}]", out(reg) word, in(reg) address, options(readonly, nostack)) };
        word
    }

    /// Makes a system call, and leaves `errno` alone. An error is its number, negated.
    ///
    /// # Safety
    /// As for that call.
    #[inline(always)]
    pub unsafe fn syscall(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> isize {
        let result;
        // SAFETY: the caller's promise.
        unsafe {
            asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c,
                in("x3") d, in("x4") e, in("x5") f, options(nostack));
        }
        result
    }

    /// The address of a symbol, or zero if no module defines it. Unlike a failed `dlsym`, this
    /// allocates nothing and leaves no message for `dlerror`.
    #[macro_export]
    macro_rules! weak_symbol {
        ($name:literal) => {{
            let address: usize;
            // SAFETY: it reads an entry that the linker or the loader has filled in.
            unsafe {
                core::arch::asm!(
                    concat!(".weak ", $name),
                    concat!("adrp {0}, :got:", $name),
                    concat!("ldr {0}, [{0}, :got_lo12:", $name, "]"),
                    out(reg) address, options(pure, nomem, nostack, preserves_flags));
            }
            address
        }};
    }
}

pub use own::syscall;
pub(super) use own::{ADDRESS_MASK, FP, SP, load, registers};

/// No page is smaller.
pub const SMALLEST_PAGE: usize = 4096;

/// Whether the page at `address` can be read.
///
/// It asks the kernel to wait on the word there, for no time. That changes nothing, and is the one
/// call that nearly every seccomp filter allows.
pub fn is_readable(address: usize) -> bool {
    const FUTEX_WAIT_PRIVATE: usize = 128;
    const UNLIKELY_VALUE: usize = 0x5a17_c3e9;
    const EAGAIN: isize = 11;
    const ETIMEDOUT: isize = 110;

    let no_time = [0usize; 2];
    let (word, timeout) = (address & !3, no_time.as_ptr().expose_provenance());
    let arguments = [word, FUTEX_WAIT_PRIVATE, UNLIKELY_VALUE, timeout, 0, 0];
    // SAFETY: the kernel checks the address, and writes nothing.
    let error = -unsafe { syscall(own::SYS_FUTEX, arguments) };
    error == EAGAIN || error == ETIMEDOUT
}
