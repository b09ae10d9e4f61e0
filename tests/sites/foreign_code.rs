//! Stacks that pass through code which is not Rust's: wrong unwind tables, and many libraries.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::mem::forget;
use std::path::Path;
use std::process::Command;

use hostalloc::__private::child::Link;
use hostalloc::__private::sites::Peak;
use hostalloc::Scope;
use libloading::Library;

use crate::subject;

const LIBRARIES: usize = 40;

extern "C" fn leak() {
    forget(black_box(vec![1u8; 1 << 20]));
}

// Its table says that its caller's frame is at the address that it is given.
std::arch::global_asm!(
    ".globl under_a_wrong_table",
    "under_a_wrong_table:",
    ".cfi_startproc",
    "push rbp",
    ".cfi_def_cfa rbp, 16",
    "mov rbp, rdi",
    "call {}",
    "pop rbp",
    "ret",
    ".cfi_endproc",
    sym leak,
);

#[test]
fn a_wrong_unwind_table_only_shortens_a_stack() {
    unsafe extern "C" {
        safe fn under_a_wrong_table(frame: usize);
    }
    let junk = [0usize, 0x1234];
    let scope = Scope::builder("wrong").trace_sites().build();
    scope.run(|| {
        for frame in [8, usize::MAX - 4095, 0x7fff_ffff_f000, junk.as_ptr().addr()] {
            under_a_wrong_table(frame);
        }
    });
    let leaks = scope.leaks();
    assert_eq!(leaks.blocks(), 4);
    assert!(leaks.to_string().contains("foreign_code"), "{leaks}");
}

#[test]
#[ignore = "a subject"]
fn leaks_through_libraries() {
    let load = |name: &str| {
        // SAFETY: the library is the one below, whose only function has this type.
        unsafe {
            let library = Library::new(format!("./{name}.so")).unwrap();
            let call = *library
                .get::<extern "C" fn(extern "C" fn())>("call")
                .unwrap();
            (library, call)
        }
    };
    for number in 0..LIBRARIES {
        let (library, call) = load(&number.to_string());
        call(leak);
        forget(library);
    }
    extern "C" fn briefly() {
        black_box(vec![1u8; 2 << 20]);
    }
    let (library, call) = load("unloaded");
    call(briefly);
    drop(library);
    let (_library, call) = load("successor");
    (0..4).for_each(|_| call(leak));
}

#[test]
fn every_library_is_known_and_none_is_taken_for_the_one_before_it() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "echo 'void call(void (*back)(void)) {{ back(); }}' | cc -shared -fPIC -xc - -o unloaded.so &&
         for name in successor $(seq 0 {}); do cp unloaded.so $name.so; done",
        LIBRARIES - 1
    );
    let mut build = Command::new("sh");
    let built = build.args(["-c", &script]).current_dir(&folder).status();
    assert!(built.unwrap().success());

    let link = Link::new(None).unwrap();
    let mut command = subject("foreign_code::leaks_through_libraries");
    link.attach(command.current_dir(&folder));
    assert!(command.output().unwrap().status.success());
    let mut names = BTreeSet::new();
    Peak::of_program(
        &link.picture().unwrap(),
        Path::new(""),
        Path::new(""),
        |file, _| {
            names.extend(file.strip_prefix(&folder).map(Path::to_owned));
            Vec::new()
        },
    );
    assert!(names.contains(Path::new("successor.so")), "{names:?}");
    assert_eq!(names.len(), LIBRARIES + 1, "{names:?}");
}
