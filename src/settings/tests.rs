use std::fmt::Write;

use super::*;
use crate::os::memory::Measure;

const GIB: usize = 1 << 30;

fn read(variables: &[(&str, &str)]) -> Result<Settings, String> {
    let lookup = |name: &str| {
        variables
            .iter()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| Text::concat(&[value.as_bytes()]))
    };
    Settings::read(lookup).map_err(|bad| bad.to_string())
}

fn shown(settings: &Settings) -> Vec<String> {
    TABLE
        .iter()
        .map(|setting| setting.value(settings).to_string())
        .collect()
}

#[test]
fn a_limit_reads_the_same_however_it_is_typed() {
    let limit = |text| read(&[("HOSTALLOC_LIMIT", text)]).unwrap().limit;
    for text in [
        "8G",
        "8GB",
        "8 gib",
        "8Gi",
        "8192m",
        " 8GiB\r",
        "\"8G\"",
        "' 8g '\r",
        "8589934592",
    ] {
        assert_eq!(limit(text), Amount::Bytes(8 * GIB), "{text:?}");
    }
    for text in ["", " ", "\"\"", "0", "0G", "0%", "None"] {
        assert_eq!(limit(text), Amount::Unlimited, "{text:?}");
    }
    assert_eq!(limit("1.5G"), Amount::Bytes(3 * GIB / 2));
    assert_eq!(limit("32B"), Amount::Bytes(32));
    assert_eq!(limit("12.5 %").resolve(8 * GIB), Some(GIB));
}

#[test]
fn a_bad_limit_never_means_unlimited() {
    for text in [
        "lots",
        "-1",
        "8Q",
        "1,5G",
        "G",
        "0.4",
        "0.1B",
        "32",
        "101%",
        "0184467440737095516159",
        "1.84467440737095516159G",
        "1e-400%",
        "nan%",
        "%",
        "99999999E",
        "\"8G",
    ] {
        assert!(read(&[("HOSTALLOC_LIMIT", text)]).is_err(), "{text:?}");
    }
    assert_eq!(
        read(&[("HOSTALLOC_LIMIT", "32")]).err().unwrap(),
        "HOSTALLOC_LIMIT=\"32\" is ambiguous: add a unit; for example, HOSTALLOC_LIMIT=8GiB"
    );
    assert!(
        read(&[("HOSTALLOC_REPORT", &"x".repeat(5000))])
            .err()
            .unwrap()
            .contains("is too long")
    );
}

#[test]
fn fills_waits_and_words_are_read_or_refused() {
    let settings = read(&[
        ("HOSTALLOC_FILL", "0xA5"),
        ("HOSTALLOC_FILL_FREED", "0"),
        ("HOSTALLOC_FREE_MEMORY", "FREE"),
        ("HOSTALLOC_WAIT", "1m 30s"),
        ("HOSTALLOC_REPORT", "'/tmp/My Records'\r"),
    ])
    .unwrap();
    assert_eq!((settings.fill, settings.fill_freed), (Some(0xa5), Some(0)));
    assert_eq!(settings.free_memory.0, Some(Measure::Free));
    assert_eq!(settings.wait, Duration::from_secs(90));
    assert_eq!(
        settings.report.path().unwrap().to_str(),
        Some("/tmp/My Records")
    );

    for bad in [
        ("HOSTALLOC_FILL", "1a5"),
        ("HOSTALLOC_FILL", "0x"),
        ("HOSTALLOC_WAIT", "-1s"),
        ("HOSTALLOC_WAIT", "soon"),
        ("HOSTALLOC_CHECK", "of"),
    ] {
        assert!(read(&[bad]).is_err(), "{bad:?}");
    }
}

#[test]
fn each_example_is_valid() {
    for setting in &TABLE {
        assert_eq!(
            read(&[(setting.name, setting.example)])
                .unwrap()
                .source(setting.name),
            Some(setting.name)
        );
    }
}

#[test]
fn aliases_keep_their_own_meanings() {
    for vendor in ["ROCBLAS", "HIPBLAS"] {
        let with = |name, value| read(&[(&format!("{vendor}_CLIENT_{name}"), value)]);
        assert_eq!(
            with("RAM_GB_LIMIT", "32").unwrap().limit,
            Amount::Bytes(32 * GIB)
        );
        assert_eq!(
            with("RAM_GB_LIMIT", "0.5").unwrap().limit,
            Amount::Bytes(GIB / 2)
        );
        assert_eq!(with("RAM_GB_LIMIT", "0").unwrap().limit, Amount::Unlimited);
        assert!(
            with("RAM_GB_LIMIT", "junk")
                .err()
                .unwrap()
                .ends_with("_CLIENT_RAM_GB_LIMIT=32")
        );
        assert_eq!(
            with("ALLOC_FILL_HEX_BYTE", "0x1FF").unwrap().fill,
            Some(0xff)
        );
        assert_eq!(with("ALLOC_FILL_HEX_BYTE", "-1").unwrap().fill, None);
        assert!(!with("NO_ALLOC_CHECK", "").unwrap().check);
        assert!(
            with("ALLOC_AVAILABLE", "0")
                .unwrap()
                .source("HOSTALLOC_FREE_MEMORY")
                .unwrap()
                .starts_with(vendor)
        );
    }
}

#[test]
fn our_own_variables_win_over_aliases() {
    let settings = read(&[
        ("HOSTALLOC_LIMIT", "1G"),
        ("ROCBLAS_CLIENT_RAM_GB_LIMIT", "32"),
        ("ROCBLAS_CLIENT_NO_ALLOC_CHECK", "1"),
        ("HOSTALLOC_FILL", "none"),
        ("HIPBLAS_CLIENT_ALLOC_FILL_HEX_BYTE", "ab"),
    ])
    .unwrap();
    assert_eq!(
        (settings.limit, settings.check, settings.fill),
        (Amount::Bytes(GIB), true, None)
    );
    assert_eq!(settings.free_memory.0, None);
}

#[test]
fn env_example_lists_the_table() {
    let mut expected = String::from(
        "# hostalloc's settings. To change one, remove its '#' and edit the value.\n\
         # Load with `set -a; . ./env.example` or `docker run --env-file env.example`.\n",
    );
    for Setting {
        name,
        default,
        help,
        ..
    } in &TABLE
    {
        write!(expected, "\n# {help}\n#{name}={default}\n").unwrap();
    }
    let found = include_str!("../../env.example");
    assert!(
        found.lines().eq(expected.lines()),
        "env.example should read:\n{expected}"
    );

    let uncommented: Vec<_> = found
        .lines()
        .filter_map(|line| line.strip_prefix('#')?.split_once('='))
        .collect();
    assert_eq!(uncommented.len(), TABLE.len());
    assert_eq!(
        shown(&read(&uncommented).unwrap()),
        shown(&read(&[]).unwrap())
    );
}

#[test]
fn the_docs_list_the_table_and_the_aliases() {
    let docs = include_str!("../../docs/settings.md");
    for Setting {
        name,
        default,
        help,
        ..
    } in &TABLE
    {
        let default = if default.is_empty() {
            "unset".into()
        } else {
            format!("`{default}`")
        };
        let row = format!("| `{name}` | {default} | {help} |");
        assert!(docs.contains(&row), "docs/settings.md lacks:\n{row}");
    }
    for name in aliases::NAMES.as_flattened() {
        assert!(docs.contains(name), "docs/settings.md lacks {name}");
    }
}
