//! Input: `.config/hostalloc.toml`. A refusal names a line of it. Otherwise the watchers, which get
//! the settings as JSON, choose the same entry for a test as the front does.

#![no_main]

use std::env;

use hostalloc_cli::fuzzing::Config;
use hostalloc_protocol::TestId;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let path = fuzz::write(".config/hostalloc.toml", file);
    // libFuzzer may have been given relative paths, so the working folder is put back.
    let before = env::current_dir().unwrap();
    env::set_current_dir(path.ancestors().nth(2).unwrap()).unwrap();
    let loaded = Config::load(None);
    env::set_current_dir(before).unwrap();
    let config = match loaded {
        Ok(config) => config,
        Err(error) => {
            let message = error.to_string();
            let (_, rest) = message.split_once("hostalloc.toml:").expect(&message);
            let line: usize = rest.split(':').next().unwrap().parse().unwrap();
            let lines = file.split(|&byte| byte == b'\n').count();
            return assert!((1..=lines).contains(&line), "{message}");
        }
    };
    let json = serde_json::to_string(&config).unwrap();
    let copy: Config = serde_json::from_str(&json).unwrap();
    assert_eq!(serde_json::to_string(&copy).unwrap(), json);
    for test in ["", "a::b", "solve[large]", "é"] {
        let id = TestId {
            package: "shop".into(),
            binary: "my_db".into(),
            test: test.into(),
        };
        let line = |config: &Config| config.entry(&id).map(|entry| entry.line);
        assert_eq!(line(&copy), line(&config));
    }
});
