//! Names stacks, from the files that they lie in.

use std::path::{Path, PathBuf};

use addr2line::Loader;
use foldhash::HashMap;
use hostalloc::__private::Picture;
use hostalloc::__private::sites::Peak;
use hostalloc_protocol::line::{Frame, Line, PYTHON};
use hostalloc_stacks::mix_bytes;
use object::{Object, ObjectSegment};

use super::{Stacks, program, stacks};

/// Debug info is large, so only that of the last few files is kept.
const MOST_MODULES: usize = 32;
/// The function that libtest calls a test from, and std a thread. Naming what lies beyond it would
/// take most of the time, and show nothing.
const OUTERMOST_FUNCTION: &str = "__rust_begin_short_backtrace";

/// The debug info of the programs whose stacks were last named.
#[derive(Default)]
pub struct Symbols {
    modules: HashMap<PathBuf, Option<Module>>,
}

impl Symbols {
    /// Names the picture that the allocator in `executable` left, having run in `folder`.
    pub fn peak(&mut self, picture: &Picture, executable: &Path, folder: &Path) -> Peak {
        self.make_room();
        Peak::of_program(picture, executable, folder, |file, offset| {
            let module = self.module(file);
            let frames = module.and_then(|it| Some(it.frames(it.address_of(offset)?)));
            frames.unwrap_or_default()
        })
    }

    /// Names the stacks of an `executable` that ran in `folder`, as a record keeps them.
    pub fn lines(&mut self, stacks: &Stacks, executable: &Path, folder: &Path) -> Vec<Line> {
        self.make_room();
        let mut is_outermost = HashMap::default();
        let held = Vec::from_iter(stacks.held.iter().map(|(stack, bytes)| {
            let end = stack.frames.iter().position(|&frame| {
                *is_outermost.entry(frame).or_insert_with(|| {
                    if is_in_python(stacks, frame) {
                        return true;
                    }
                    let symbol = self.locate(stacks, frame);
                    let symbol = symbol.and_then(|(it, at)| it.debug_info.find_symbol(at));
                    symbol.is_some_and(|name| name.contains(OUTERMOST_FUNCTION))
                })
            });
            // An optimised test may have been inlined into it.
            let frames = end.map_or(&stack.frames[..], |end| &stack.frames[..=end]);
            (*bytes, frames, stack.process.as_deref())
        }));
        Peak::lines_of(held.into_iter(), executable, folder, |frame| {
            if is_in_python(stacks, frame) {
                let function = PYTHON.into();
                return vec![Frame {
                    function,
                    ..Frame::default()
                }];
            }
            let found = self.locate(stacks, frame);
            found.map_or_else(Vec::new, |(module, address)| module.frames(address))
        })
    }

    /// `None` also if the file has been rebuilt since it ran, as its names would then be wrong.
    fn locate(&mut self, stacks: &Stacks, frame: usize) -> Option<(&mut Module, u64)> {
        let (index, address) = stacks::split(frame);
        let wanted = stacks.modules.get(index)?;
        let is_wanted = |module: &Module| module.build_id_hash == wanted.build_id_hash;
        let known = self.modules.get(&wanted.path).and_then(Option::as_ref);
        if known.is_some_and(|it| {
            !is_wanted(it) && build_id_hash(&wanted.path) == Some(wanted.build_id_hash)
        }) {
            self.modules.remove(&wanted.path);
        }
        let module = self.module(&wanted.path).filter(|it| is_wanted(it))?;
        Some((module, address))
    }

    fn module(&mut self, path: &Path) -> Option<&mut Module> {
        if !self.modules.contains_key(path) {
            self.modules.insert(path.into(), Module::open(path));
        }
        self.modules.get_mut(path)?.as_mut()
    }

    fn make_room(&mut self) {
        if self.modules.len() > MOST_MODULES {
            self.modules.clear();
        }
    }
}

fn is_in_python(stacks: &Stacks, frame: usize) -> bool {
    let module = stacks.modules.get(stacks::split(frame).0);
    let name = module
        .and_then(|it| it.path.file_name()?.to_str())
        .unwrap_or_default();
    name.starts_with("python3.") || name.starts_with("libpython3.")
}

fn build_id_hash(path: &Path) -> Option<u64> {
    program::with_elf(path, |elf| Some(hash_of_build_id(elf)))
}

fn hash_of_build_id(elf: &program::Elf<'_>) -> u64 {
    mix_bytes(0, elf.build_id().ok().flatten().unwrap_or_default())
}

struct Module {
    debug_info: Loader,
    build_id_hash: u64,
    segments: Vec<Segment>,
    named: HashMap<u64, Vec<Frame>>,
}

struct Segment {
    file_offset: u64,
    bytes: u64,
    address: u64,
}

impl Module {
    fn open(path: &Path) -> Option<Self> {
        program::with_elf(path, |elf| {
            let segments = elf.segments().map(|segment| Segment {
                file_offset: segment.file_range().0,
                bytes: segment.file_range().1,
                address: segment.address(),
            });
            Some(Self {
                segments: segments.collect(),
                build_id_hash: hash_of_build_id(elf),
                debug_info: Loader::new(path).ok()?,
                named: HashMap::default(),
            })
        })
    }

    fn address_of(&self, file_offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let offset = file_offset.checked_sub(segment.file_offset)?;
            (offset < segment.bytes).then(|| segment.address + offset)
        })
    }

    /// Inlined functions first.
    fn frames(&mut self, address: u64) -> Vec<Frame> {
        let named = self.named.entry(address);
        let frames = named.or_insert_with(|| look_up(&self.debug_info, address));
        frames.clone()
    }
}

fn look_up(debug_info: &Loader, address: u64) -> Vec<Frame> {
    let mut frames = Vec::new();
    let mut found = debug_info.find_frames(address).ok();
    while let Some(Ok(Some(frame))) = found.as_mut().map(|found| found.next()) {
        let function = frame.function.as_ref();
        let function = function.and_then(|name| name.demangle().ok());
        let location = frame.location.as_ref();
        frames.push(Frame {
            function: function.unwrap_or_default().into(),
            file: location.and_then(|location| location.file).map(Into::into),
            line: location.and_then(|location| location.line),
            own: false,
        });
    }
    // Line tables give a function's bare name, and the symbol table its whole path.
    if let Some(symbol) = debug_info.find_symbol(address) {
        let mut outermost = frames.pop().unwrap_or_default();
        outermost.function = addr2line::demangle_auto(symbol.into(), None).into();
        frames.push(outermost);
    }
    frames
}
