//! A sample's stack, as places in files. Those stay right after a library is unloaded.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use hostalloc_stacks::mix_bytes;
use hostalloc_stacks::unwind::{self, Module};

use crate::events::{ADDRESS_BITS, Event};
use crate::process::{Process, Scratch};
use crate::sample::Kind;
use crate::{next, system};

/// A deep stack keeps its innermost frames, and its outermost ones, where the test is.
const INNERMOST: usize = 112;
const OUTERMOST: usize = 48;
pub const DEEPEST: usize = INNERMOST + OUTERMOST;
const LONGEST_WALK: usize = 1024;

const SLOTS: usize = 2048;
/// No module has this identity. It holds a slot until the runner has been told of the module.
const ANNOUNCING: u64 = 1;

/// The identities of the modules that the runner knows.
#[repr(C)]
pub struct ModuleSlots([AtomicU64; SLOTS]);

/// `None` for a mapping that the allocator behind `malloc` made, whose blocks are counted already.
pub fn capture<'a>(process: &Process, scratch: &'a mut Scratch, kind: Kind) -> Option<&'a [u8]> {
    let own_code = (capture as *const ()).addr();
    let malloc = next::malloc::ADDRESS.load(Relaxed).addr();
    let (mut depth, mut is_allocators) = (0, false);
    let (mut identity, mut slot) = (0, None);
    let Scratch { frames, bytes } = scratch;
    unwind::walk(|call| {
        let module = call.module;
        if module.code.contains(&own_code) {
            return true;
        }
        if depth == 0 && kind == Kind::Mapping && module.code.contains(&malloc) {
            is_allocators = true;
            return false;
        }
        if module.identity != identity {
            (identity, slot) = (module.identity, slot_of(process, module, bytes));
        }
        let Some(slot) = slot else { return false };
        let index = match depth {
            ..DEEPEST => depth,
            _ => INNERMOST + (depth - INNERMOST) % OUTERMOST,
        };
        let address = call
            .return_address
            .wrapping_sub(1)
            .wrapping_sub(module.bias);
        frames[index] = (slot << ADDRESS_BITS | address) as u64;
        depth += 1;
        depth < LONGEST_WALK
    });
    if depth > DEEPEST {
        let (newer, older) = frames[INNERMOST..].split_at_mut((depth - INNERMOST) % OUTERMOST);
        newer.reverse();
        older.reverse();
        frames[INNERMOST..].reverse();
    }
    let len = depth.min(DEEPEST) * size_of::<u64>();
    // SAFETY: these are the bytes of the frames that were filled in.
    (!is_allocators).then(|| unsafe { core::slice::from_raw_parts(frames.as_ptr().cast(), len) })
}

#[inline(never)]
fn slot_of(process: &Process, module: &Module<'_>, buffer: &mut [u8]) -> Option<usize> {
    // Most processes have few modules, and starting near the front keeps those in one page.
    let first = module.identity as usize % 256;
    for (slot, known) in process.modules.0.iter().enumerate().skip(first) {
        let found = known.load(Acquire);
        if found == module.identity {
            return Some(slot);
        }
        if found == 0
            && known
                .compare_exchange(0, ANNOUNCING, Relaxed, Relaxed)
                .is_ok()
        {
            let build_id_hash = mix_bytes(0, module.build_id) as usize;
            let event = Event::Loaded {
                slot,
                build_id_hash,
            };
            let path = absolute(module.path, buffer).unwrap_or(module.path);
            process.tell_with(
                event,
                path.get(..crate::events::LONGEST_PATH).unwrap_or(path),
            );
            known.store(module.identity, Release);
            return Some(slot);
        }
    }
    None
}

fn absolute<'a>(path: &[u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    path.first().filter(|&&first| first != b'/')?;
    let folder = system::working_folder(buffer)?;
    let whole = buffer.get_mut(..folder + 1 + path.len())?;
    for (slot, &byte) in whole.iter_mut().skip(folder).zip(b"/".iter().chain(path)) {
        *slot = byte;
    }
    Some(whole)
}
