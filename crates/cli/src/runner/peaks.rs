//! What each hungry test held when it last ran. Losing it costs only the schedule.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use hostalloc_protocol::TestId as Key;
use serde::{Deserialize, Serialize};

use super::SMALL_BYTES;

const MAX_FILE_BYTES: u64 = 64 << 20;

/// The package, the binary and the test.
type Name = (String, String, String);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(Name, usize)>", into = "Vec<(Name, usize)>")]
pub struct Peaks(BTreeMap<Name, usize>);

impl From<Vec<(Name, usize)>> for Peaks {
    fn from(list: Vec<(Name, usize)>) -> Self {
        Self(list.into_iter().collect())
    }
}

impl From<Peaks> for Vec<(Name, usize)> {
    fn from(peaks: Peaks) -> Self {
        peaks.0.into_iter().collect()
    }
}

impl Peaks {
    /// Every intact line of the file.
    pub fn read(path: &Path) -> Self {
        let facts = path.metadata();
        let is_sane = facts.is_ok_and(|facts| facts.is_file() && facts.len() <= MAX_FILE_BYTES);
        let contents = is_sane
            .then(|| fs::read(path).ok())
            .flatten()
            .unwrap_or_default();
        let lines = contents.split(|&byte| byte == b'\n');
        Self(
            lines
                .flat_map(serde_json::from_slice::<(Name, usize)>)
                .collect(),
        )
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        let mut contents = Vec::new();
        for peak in &self.0 {
            serde_json::to_writer(&mut contents, &peak)?;
            contents.push(b'\n');
        }
        let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        file.write_all(&contents)?;
        file.persist(path)?;
        Ok(())
    }

    pub fn get(&self, key: &Key) -> Option<usize> {
        let name = (key.package.clone(), key.binary.clone(), key.test.clone());
        self.0.get(&name).copied()
    }

    pub fn set(&mut self, [package, binary, test]: [&str; 3], bytes: u64) {
        let name = (package.into(), binary.into(), test.into());
        match usize::try_from(bytes).unwrap_or(usize::MAX) {
            ..SMALL_BYTES => self.0.remove(&name),
            bytes => self.0.insert(name, bytes),
        };
    }

    pub fn extend(&mut self, newer: Self) {
        self.0.extend(newer.0);
    }
}
