//! Says what held a test's memory. Its stacks are named here, from its files, once it has ended.

use std::collections::HashMap;
use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use hostalloc::__private::sites::Peak;
use hostalloc::__private::{Bytes, Picture};
use hostalloc_protocol::line::Frame;
use object::{Object, ObjectSegment, ReadCache};

/// Debug info is large, so only that of the last few files is kept.
const MOST_MODULES: usize = 8;
/// Any process holds a few MiB of code and stacks, which is no news.
const SMALLEST_OUTSIDE_HEAP: u64 = 16 << 20;
/// The lines of a heap under this fraction of what was held would only hide the cause.
const NEGLIGIBLE_SHARE: u64 = 50;

/// The debug info of the programs whose stacks were last named.
#[derive(Default)]
pub struct Symbols {
    modules: HashMap<PathBuf, Option<Module>>,
}

impl Symbols {
    /// Names the picture that `executable` left, having run in `folder`.
    pub fn peak(&mut self, picture: &Picture, executable: &Path, folder: &Path) -> Peak {
        if self.modules.len() > MOST_MODULES {
            self.modules.clear();
        }
        Peak::of_program(picture, executable, folder, |file, offset| {
            let module = self.modules.entry(file.into());
            let module = module.or_insert_with(|| Module::open(file)).as_ref();
            module
                .and_then(|module| module.frames(offset))
                .unwrap_or_default()
        })
    }
}

struct Module {
    debug_info: Loader,
    segments: Vec<Segment>,
}

struct Segment {
    file_offset: u64,
    bytes: u64,
    address: u64,
}

impl Module {
    fn open(path: &Path) -> Option<Self> {
        // The test named it, and opening a pipe would block.
        let file = ReadCache::new(path.is_file().then(|| File::open(path).ok())??);
        let object = object::File::parse(&file).ok()?;
        let segments = object.segments().map(|segment| Segment {
            file_offset: segment.file_range().0,
            bytes: segment.file_range().1,
            address: segment.address(),
        });
        Some(Self {
            segments: segments.collect(),
            debug_info: Loader::new(path).ok()?,
        })
    }

    /// Inlined functions first.
    fn frames(&self, file_offset: u64) -> Option<Vec<Frame>> {
        let address = self.segments.iter().find_map(|segment| {
            let offset = file_offset.checked_sub(segment.file_offset)?;
            (offset < segment.bytes).then(|| segment.address + offset)
        })?;
        let mut frames = Vec::new();
        let mut found = self.debug_info.find_frames(address).ok()?;
        while let Ok(Some(frame)) = found.next() {
            let function = frame
                .function
                .as_ref()
                .and_then(|name| name.demangle().ok());
            let location = frame.location.as_ref();
            frames.push(Frame {
                function: function.unwrap_or_default().into(),
                file: location.and_then(|location| location.file).map(Into::into),
                line: location.and_then(|location| location.line),
                own: false,
            });
        }
        // Line tables give a function's bare name, and the symbol table its whole path.
        if let Some(symbol) = self.debug_info.find_symbol(address) {
            let mut outermost = frames.pop().unwrap_or_default();
            outermost.function = addr2line::demangle_auto(symbol.into(), None).into();
            frames.push(outermost);
        }
        Some(frames)
    }
}

/// What to print under the failure of a test so small that a backtrace may be why.
pub fn mention_backtraces(held_bytes: u64, peak: Option<&Peak>) -> &'static str {
    const MOST_BACKTRACE_BYTES: u64 = 128 << 20;
    let are_on = env::var_os("RUST_BACKTRACE").is_some_and(|value| value != "0");
    let lines = peak.iter().flat_map(|peak| &peak.lines);
    let unexplained = lines.fold(held_bytes, |left, line| left.saturating_sub(line.bytes));
    match are_on && held_bytes < MOST_BACKTRACE_BYTES && unexplained >= SMALLEST_OUTSIDE_HEAP {
        true => "\n  If it panicked, its backtrace took tens of MiB: RUST_BACKTRACE is set.",
        false => "",
    }
}

/// What to print under the failure of a test that held `held_bytes`. `heap_bytes` is the peak of
/// its Rust heap, if it has the allocator. Each line follows a newline.
pub fn explain(held_bytes: u64, heap_bytes: Option<u64>, peak: Option<&Peak>) -> String {
    let Some(heap_bytes) = heap_bytes else {
        return "\n  To see which lines hold Rust's part of this, add this to the test's file (in src/, under\
                \n  #[cfg(test)]), or to a doc test's example:\
                \n    #[global_allocator]\
                \n    static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();"
            .into();
    };
    let matters =
        |peak: &&Peak| peak.refused.is_some() || heap_bytes >= held_bytes / NEGLIGIBLE_SHARE;
    let lines = peak
        .filter(matters)
        .map(Peak::to_string)
        .unwrap_or_default();
    match held_bytes.saturating_sub(heap_bytes) {
        ..SMALLEST_OUTSIDE_HEAP => lines,
        outside => format!(
            "{lines}\n  about {} of the {} that it held was outside the Rust heap: C code, \
             mappings, stacks, child processes or malloc's own overhead",
            Bytes(outside as usize),
            Bytes(held_bytes as usize),
        ),
    }
}
