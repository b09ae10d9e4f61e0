//! A test's name, the same from one run to the next.

use serde::{Deserialize, Serialize};

use crate::record::{Event, Record, VERSION, shortened};

/// Cargo ends the name of a test executable with a dash and this many hex digits.
const CARGO_HASH_DIGITS: usize = 16;

/// What a record is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestId {
    /// The Cargo package, or empty.
    pub package: String,
    /// The executable's name, without Cargo's hash.
    pub binary: String,
    /// The test as its harness names it, or empty for the process as a whole.
    pub test: String,
}

impl TestId {
    /// Another test of the same binary.
    #[must_use]
    pub fn with_test(&self, test: &str) -> Self {
        Self {
            test: test.into(),
            ..self.clone()
        }
    }

    /// The test, or else the binary.
    pub fn name(&self) -> &str {
        match &*self.test {
            "" => &self.binary,
            test => test,
        }
    }

    /// A record of it, with no figures yet.
    pub fn record(&self, event: Event) -> Record<'_> {
        Record {
            version: VERSION,
            event,
            package: shortened(&self.package),
            binary: shortened(&self.binary),
            test: shortened(&self.test),
            ..Record::default()
        }
    }
}

/// The hash changes with the compiler and the dependencies, and a baseline must outlive both.
pub fn without_hash(name: &str) -> &str {
    let is_hash =
        |text: &str| text.len() == CARGO_HASH_DIGITS && text.bytes().all(|b| b.is_ascii_hexdigit());
    match name.rsplit_once('-') {
        Some((stem, suffix)) if is_hash(suffix) => stem,
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::without_hash;

    #[test]
    fn only_cargos_hash_is_dropped() {
        assert_eq!(without_hash("my-suite-0123456789abcdef"), "my-suite");
        assert_eq!(without_hash("rocblas-test"), "rocblas-test");
        assert_eq!(without_hash("suite-beef"), "suite-beef");
    }
}
