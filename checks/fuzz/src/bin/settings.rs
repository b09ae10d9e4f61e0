//! Input: one value, which each variable is given in turn.

#![no_main]

use hostalloc::__private::Text;
use hostalloc::__private::settings::{Amount, Settings, TABLE};

const ALIASES: [&str; 2] = [
    "ROCBLAS_CLIENT_RAM_GB_LIMIT",
    "ROCBLAS_CLIENT_ALLOC_FILL_HEX_BYTE",
];

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    for name in TABLE.iter().map(|setting| setting.name).chain(ALIASES) {
        match Settings::read(|asked| (asked == name).then(|| Text::concat(&[value]))) {
            Ok(settings) => {
                TABLE
                    .iter()
                    .for_each(|setting| drop(setting.value(&settings).to_string()));
                if settings.source("HOSTALLOC_LIMIT").is_some() {
                    check_limit(settings.limit, value);
                }
            }
            Err(bad) => {
                let message = bad.to_string();
                assert!(message.starts_with(name), "{message:?}");
                let hides_bytes =
                    str::from_utf8(value).is_err() && !message.contains(['\u{fffd}', '…']);
                assert!(!hides_bytes, "{message:?}");
            }
        }
    }
});

/// Only `none` and a zero may mean that there is no limit.
fn check_limit(limit: Amount, value: &[u8]) {
    let value = String::from_utf8_lossy(value).to_ascii_lowercase();
    let mantissa = value.split('e').next().unwrap();
    let is_zero = mantissa.contains('0') && !mantissa.contains(|c| ('1'..='9').contains(&c));
    let means_none = is_zero || value.contains("none");
    assert_eq!(
        limit == Amount::Unlimited,
        means_none,
        "{value:?} is {limit:?}"
    );
}
