//! Which loaded file an address lies in, and where that file's unwind tables are.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use core::mem::MaybeUninit;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicI32, AtomicUsize};
use core::{mem, ptr, slice};

use super::machine::SMALLEST_PAGE;
use crate::{mix, mix_bytes, weak_symbol};

const PT_LOAD: u32 = 1;
const PT_NOTE: u32 = 4;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const PF_X: u32 = 1;
const PF_R: u32 = 4;

/// `Elf64_Phdr`
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    file_offset: usize,
    address: usize,
    physical_address: usize,
    file_bytes: usize,
    memory_bytes: usize,
    align: usize,
}

/// The start of `dl_phdr_info`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Listing {
    bias: usize,
    name: *const c_char,
    segments: *const Segment,
    count: u16,
}

unsafe extern "C" {
    fn dl_iterate_phdr(
        visit: unsafe extern "C" fn(*const Listing, usize, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    safe fn getauxval(kind: c_ulong) -> c_ulong;
    safe fn getpid() -> c_int;
}

/// The modules that were loaded at the start. Later ones are looked up under the loader's lock.
struct Startup {
    listings: [UnsafeCell<MaybeUninit<Listing>>; 256],
    len: AtomicUsize,
}

// SAFETY: a slot is written once, before `len` comes to include it.
unsafe impl Sync for Startup {}

static STARTUP: Startup = Startup {
    listings: [const { UnsafeCell::new(MaybeUninit::uninit()) }; 256],
    len: AtomicUsize::new(0),
};
static FIRST_PID: AtomicI32 = AtomicI32::new(0);

impl Startup {
    fn find(&self, address: usize) -> Option<Listing> {
        self.listings
            .iter()
            .take(self.len.load(Acquire))
            .find_map(|slot| {
                // SAFETY: the slot has been written, and its module stays loaded.
                unsafe {
                    let listing = slot.get().read().assume_init();
                    Module::of(listing, address).map(|_| listing)
                }
            })
    }
}

/// An executable or a shared library, as it is loaded.
pub struct Module<'a> {
    /// The addresses of the code segment that was asked for.
    pub code: Range<usize>,
    /// What the loader added to the addresses in the file.
    pub bias: usize,
    /// As the loader knows it. It may be relative, and for the executable it may be empty.
    pub path: &'a [u8],
    /// Empty if it has none.
    pub build_id: &'a [u8],
    /// A hash that tells it from a file that is later loaded at the same address.
    pub identity: u64,
    segments: &'a [Segment],
}

impl<'a> Module<'a> {
    /// The module that has code at `address`.
    ///
    /// # Safety
    /// That module stays loaded for `'a`.
    pub unsafe fn at(address: usize) -> Option<Self> {
        let finder = weak_symbol!("_dl_find_object");
        // SAFETY: the caller's promise keeps the loader's answer valid.
        unsafe {
            let listing = match finder {
                0 => STARTUP.find(address).or_else(|| search(address)),
                function => find_object(function, address),
            }?;
            let mut module = Self::of(listing, address)?;
            if !listing.name.is_null() {
                module.path = CStr::from_ptr(listing.name).to_bytes();
            }
            module.build_id = module.find_build_id().unwrap_or_default();
            let place = mix(module.bias as u64, module.code.end as u64);
            module.identity = mix_bytes(mix_bytes(place, module.path), module.build_id);
            Some(module)
        }
    }

    /// Where the C library has no `_dl_find_object`, lets [`Self::at`] find the modules that are
    /// loaded now without the loader's lock. Another thread may hold that lock while it waits for
    /// one of the caller's, such as that of an allocator which is calling `mmap`.
    ///
    /// # Safety
    /// Call it at most once. None of those modules is ever unloaded.
    pub unsafe fn remember_startup() {
        /// # Safety
        /// Only the loader calls it, on one thread.
        unsafe extern "C" fn visit(listing: *const Listing, _: usize, _: *mut c_void) -> c_int {
            let len = STARTUP.len.load(Relaxed);
            if let Some(slot) = STARTUP.listings.get(len) {
                // SAFETY: the loader gives a valid listing, and no one reads a slot from `len` on.
                unsafe { slot.get().write(MaybeUninit::new(*listing)) };
                STARTUP.len.store(len + 1, Release);
            }
            0
        }
        if weak_symbol!("_dl_find_object") == 0 {
            // SAFETY: `visit` ignores its last argument.
            unsafe { dl_iterate_phdr(visit, ptr::null_mut()) };
            FIRST_PID.store(getpid(), Relaxed);
        }
    }

    /// # Safety
    /// `listing` describes a module that stays loaded for `'a`.
    unsafe fn of(listing: Listing, address: usize) -> Option<Self> {
        let mut module = Self {
            code: 0..0,
            bias: listing.bias,
            path: &[],
            build_id: &[],
            identity: 0,
            // SAFETY: the caller's promise.
            segments: unsafe { slice::from_raw_parts(listing.segments, listing.count.into()) },
        };
        module.code = module.loaded_range(address, PF_X)?;
        Some(module)
    }

    fn loaded_range(&self, address: usize, flag: u32) -> Option<Range<usize>> {
        self.segments.iter().find_map(|segment| {
            let start = self.bias.wrapping_add(segment.address);
            let range = start..start.wrapping_add(segment.file_bytes);
            (segment.kind == PT_LOAD && segment.flags & flag != 0 && range.contains(&address))
                .then_some(range)
        })
    }

    /// The bytes from `address` to the end of its segment. Tables are read only through this, so a
    /// wrong one cannot lead outside the module.
    pub(super) fn bytes_from(&self, address: usize) -> Option<&'a [u8]> {
        let len = self.loaded_range(address, PF_R)?.end - address;
        // SAFETY: the range lies in a readable segment, which stays loaded for `'a`.
        Some(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), len) })
    }

    fn contents(&self, kind: u32) -> impl Iterator<Item = &'a [u8]> {
        let segments = self.segments.iter().filter(move |it| it.kind == kind);
        segments.filter_map(|segment| {
            self.bytes_from(self.bias.wrapping_add(segment.address))?
                .get(..segment.file_bytes)
        })
    }

    /// `.eh_frame_hdr`
    pub(super) fn unwind_index(&self) -> Option<&'a [u8]> {
        self.contents(PT_GNU_EH_FRAME).next()
    }

    fn find_build_id(&self) -> Option<&'a [u8]> {
        const NT_GNU_BUILD_ID: usize = 3;

        self.contents(PT_NOTE).find_map(|mut notes| {
            loop {
                let field = |at: usize| Some(u32::from_le_bytes(*notes.get(at..)?.first_chunk()?));
                let [name, value, kind] = [field(0)?, field(4)?, field(8)?].map(|it| it as usize);
                let rest = notes.get(12 + name.next_multiple_of(4)..)?;
                if kind == NT_GNU_BUILD_ID && notes.get(12..16) == Some(b"GNU\0") {
                    return rest.get(..value);
                }
                notes = rest.get(value.next_multiple_of(4)..)?;
            }
        })
    }
}

/// Asks `_dl_find_object`, which glibc has from 2.35 and which takes no lock.
///
/// # Safety
/// `function` is its address, and the module at `address` stays loaded.
unsafe fn find_object(function: usize, address: usize) -> Option<Listing> {
    const AT_PHDR: c_ulong = 3;
    const AT_PHNUM: c_ulong = 5;
    const E_PHOFF: usize = 32;
    const E_PHNUM: usize = 56;

    #[repr(C)]
    struct Found {
        flags: u64,
        start: *const u8,
        end: *const u8,
        link_map: *const LinkMap,
        rest: [usize; 8],
    }
    #[repr(C)]
    struct LinkMap {
        bias: usize,
        name: *const c_char,
    }
    type Find = unsafe extern "C" fn(usize, *mut Found) -> c_int;

    // SAFETY: the structs are glibc's, and zeros are valid in `Found`. A library's first page is
    // mapped, and nothing is read beyond it.
    unsafe {
        let mut found: Found = mem::zeroed();
        if mem::transmute::<usize, Find>(function)(address, &mut found) != 0 {
            return None;
        }
        let &LinkMap { bias, name } = found.link_map.as_ref()?;
        // For an executable with gaps, `start` is that of one segment only.
        let (segments, count) = if name.is_null() || *name == 0 {
            let segments = ptr::with_exposed_provenance(getauxval(AT_PHDR) as usize);
            (segments, getauxval(AT_PHNUM) as u16)
        } else {
            if found.start.cast::<[u8; 4]>().read() != *b"\x7fELF" {
                return None;
            }
            let offset = found.start.add(E_PHOFF).cast::<usize>().read_unaligned();
            let count = found.start.add(E_PHNUM).cast::<u16>().read_unaligned();
            let end = offset.checked_add(usize::from(count) * size_of::<Segment>())?;
            if end > SMALLEST_PAGE || !offset.is_multiple_of(align_of::<Segment>()) {
                return None;
            }
            (found.start.add(offset).cast(), count)
        };
        Some(Listing {
            bias,
            name,
            segments,
            count,
        })
    }
}

/// Goes through the loader's list, under its lock. A fork may have copied that lock while it was
/// held, so only the first process to come here gets an answer.
fn search(address: usize) -> Option<Listing> {
    type Query = (usize, Option<Listing>);

    /// # Safety
    /// `listing` is the loader's, and `query` is a `Query`.
    unsafe extern "C" fn visit(listing: *const Listing, _: usize, query: *mut c_void) -> c_int {
        // SAFETY: the loader gives a valid listing, and passes on the query below.
        unsafe {
            let (address, answer) = &mut *query.cast::<Query>();
            *answer = Module::of(*listing, *address).map(|_| *listing);
            answer.is_some().into()
        }
    }

    let pid = getpid();
    let first = FIRST_PID.compare_exchange(0, pid, Relaxed, Relaxed);
    if first.is_err_and(|first| first != pid) {
        return None;
    }
    let mut query: Query = (address, None);
    // SAFETY: `visit` takes a `Query`, which outlives the call.
    unsafe { dl_iterate_phdr(visit, (&raw mut query).cast()) };
    query.1
}
