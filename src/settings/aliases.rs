//! The variables of the rocBLAS and hipBLAS test clients, with the meanings that they have there.

use super::table::{CHECK, FILL, FREE_MEMORY, LIMIT, Setting};
use super::values::{self, Amount, HexByte};
use super::{BadValue, Settings};
use crate::os::env::Value;

const GIB: u64 = 1 << 30;

const LIMIT_IN_GIB: Setting = LIMIT.respelled("32", |s, text| {
    let none = text.eq_ignore_ascii_case(b"none");
    s.limit = Amount::of(if none {
        0
    } else {
        values::size_in_units_of(GIB, text)?
    });
    Ok(())
});

/// `-1` is off, and of a longer number the low byte is used.
const LOW_BYTE_FILL: Setting = FILL.respelled("a5", |s, text| {
    s.fill = match text {
        b"-1" => None,
        _ => Some(values::hex(text).ok_or(HexByte::PROBLEM)?.to_le_bytes()[0]),
    };
    Ok(())
});

const RAM_GB_LIMIT: [&str; 2] = ["ROCBLAS_CLIENT_RAM_GB_LIMIT", "HIPBLAS_CLIENT_RAM_GB_LIMIT"];
const FILL_HEX_BYTE: [&str; 2] = [
    "ROCBLAS_CLIENT_ALLOC_FILL_HEX_BYTE",
    "HIPBLAS_CLIENT_ALLOC_FILL_HEX_BYTE",
];
const NO_ALLOC_CHECK: [&str; 2] = [
    "ROCBLAS_CLIENT_NO_ALLOC_CHECK",
    "HIPBLAS_CLIENT_NO_ALLOC_CHECK",
];
const ALLOC_AVAILABLE: [&str; 2] = [
    "ROCBLAS_CLIENT_ALLOC_AVAILABLE",
    "HIPBLAS_CLIENT_ALLOC_AVAILABLE",
];

#[cfg(test)]
pub const NAMES: [[&str; 2]; 4] = [RAM_GB_LIMIT, FILL_HEX_BYTE, NO_ALLOC_CHECK, ALLOC_AVAILABLE];

/// Fills in the settings that no `HOSTALLOC_*` variable has set. The first alias for each wins.
pub fn apply(
    settings: &mut Settings,
    lookup: impl Fn(&str) -> Option<Value>,
) -> Result<(), BadValue> {
    // No alias switches off a limit that was given by our own name.
    let limit_stays = settings.limit != Amount::Unlimited;
    let switched_off = if limit_stays { &FREE_MEMORY } else { &CHECK };

    // A switch acts by being present, and stands for a fixed value.
    let aliases = [
        (RAM_GB_LIMIT, &LIMIT_IN_GIB, None),
        (FILL_HEX_BYTE, &LOW_BYTE_FILL, None),
        (NO_ALLOC_CHECK, switched_off, Some("off")),
        (ALLOC_AVAILABLE, &FREE_MEMORY, Some("available")),
    ];
    for (names, setting, switch) in aliases {
        for name in names {
            if settings.source(setting.name).is_none() {
                let value = lookup(name)
                    .map(|given| switch.map_or(given, |fixed| Value::concat(&[fixed.as_bytes()])));
                settings.apply(setting, Some(name), value)?;
            }
        }
    }
    Ok(())
}
