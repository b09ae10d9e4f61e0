//! Sizes as messages show them.

use std::fmt;
use std::io::{Cursor, Write};

/// Displays a number of bytes as `512 B` or `6.0 GiB`.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub usize);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// Anything larger would be rounded to `1024.0`.
        const LARGEST_SHOWN: f64 = 1023.95;

        let (mut value, mut unit) = (self.0 as f64, "B");
        for larger in ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"] {
            if value >= LARGEST_SHOWN {
                (value, unit) = (value / 1024.0, larger);
            }
        }
        let (decimals, mut text) = (usize::from(unit != "B"), Cursor::new([0; 16]));
        write!(text, "{value:.decimals$} {unit}").map_err(|_| fmt::Error)?;
        let written = &text.get_ref()[..text.position() as usize];
        f.pad(str::from_utf8(written).map_err(|_| fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_the_largest_unit_that_fits() {
        let cases = [
            (0, "0 B"),
            (1023, "1023 B"),
            (1024, "1.0 KiB"),
            ((1 << 20) - 1, "1.0 MiB"),
            (3 << 29, "1.5 GiB"),
        ];
        for (bytes, shown) in cases {
            assert_eq!(Bytes(bytes).to_string(), shown);
        }
        assert_eq!(format!("{:>6}", Bytes(7)), "   7 B");
    }
}
