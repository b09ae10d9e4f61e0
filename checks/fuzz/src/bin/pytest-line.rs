//! Input: a command line, and the start of its program's file. It counts as pytest only if it names
//! pytest and would run tests, and `env` in front of it changes nothing of that.

#![no_main]

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use hostalloc_cli::fuzzing::pytest::recognise;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [line, file] = fuzz::split(input);
    let words = line.split(|&byte| byte == b' ');
    let mut words = Vec::from_iter(words.map(|word| OsString::from_vec(word.into())));
    // Only a plain name keeps the program's file inside the root.
    let is_plain = |name: &&str| {
        (1..100).contains(&name.len()) && !name.starts_with('.') && !name.contains(['/', '\0', '='])
    };
    let Some(name) = words[0].to_str().filter(is_plain) else {
        return;
    };
    let program = fuzz::write(name, file);
    let is_pytest = recognise(&program, &words[1..]).is_some();
    std::fs::remove_file(&program).unwrap();

    let text = String::from_utf8_lossy(line);
    assert!(!is_pytest || text.contains("pytest") || text.contains("py.test"));
    words[0] = program.into();
    assert_eq!(recognise(Path::new("env"), &words).is_some(), is_pytest);
    words.push("--collect-only".into());
    assert_eq!(recognise(Path::new(&words[0]), &words[1..]), None);
});
