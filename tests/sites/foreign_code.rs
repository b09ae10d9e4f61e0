//! Stacks that pass through code which is not Rust's: many libraries.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::mem::forget;
use std::path::Path;
use std::process::Command;

use hostalloc::__private::child::Link;
use hostalloc::__private::sites::Peak;
use libloading::Library;

use crate::subject;

const LIBRARIES: usize = 40;

extern "C" fn leak() {
    forget(black_box(vec![1u8; 1 << 20]));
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
