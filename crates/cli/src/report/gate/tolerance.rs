//! How much growth is let pass.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The growth that is let pass is the larger of the two.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Tolerance {
    percent: f64,
    bytes: u64,
}

impl Tolerance {
    pub(super) const DEFAULT: Self = Self {
        percent: 10.0,
        bytes: 1 << 20,
    };

    pub(super) fn allowed_bytes(self, before: u64) -> u64 {
        self.bytes.max(self.allowed_count(before))
    }

    /// A size says nothing about a count, so only the percentage applies.
    pub(super) fn allowed_count(self, before: u64) -> u64 {
        (before as f64 * self.percent / 100.0) as u64
    }
}

impl From<Tolerance> for String {
    fn from(tolerance: Tolerance) -> Self {
        format!("{}%,{}B", tolerance.percent, tolerance.bytes)
    }
}

impl TryFrom<String> for Tolerance {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl FromStr for Tolerance {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXAMPLES: &str = "write a percentage (10%), a size (16MiB) or both (10%,16MiB)";
        let (mut percent, mut bytes) = (None, None);
        let text = if text.trim() == "0" { "0%" } else { text };
        for part in text.split(',').map(str::trim) {
            let is_repeat = if let Some(number) = part.strip_suffix('%') {
                let number = number.trim().parse().ok();
                let number = number.filter(|number| (0.0..f64::INFINITY).contains(number));
                percent.replace(number.ok_or(EXAMPLES)?).is_some()
            } else if part.ends_with(char::is_alphabetic) {
                let size = hostalloc::__private::parse_size(part.as_bytes());
                bytes.replace(size.ok_or(EXAMPLES)? as u64).is_some()
            } else {
                return Err(EXAMPLES);
            };
            if is_repeat {
                return Err(EXAMPLES);
            }
        }
        Ok(Self {
            percent: percent.unwrap_or_default(),
            bytes: bytes.unwrap_or_default(),
        })
    }
}
