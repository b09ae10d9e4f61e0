//! A build that nextest reuses, from an archive or from files of metadata.
//!
//! It may have been made elsewhere, and neither Cargo nor rustc need be here.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ruzstd::decoding::StreamingDecoder;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::arguments::Arguments;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Binaries {
    rust_build_meta: Build,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Build {
    base_output_directories: Vec<PathBuf>,
    platforms: Platforms,
}

#[derive(Deserialize)]
struct Platforms {
    host: Described,
    targets: Vec<Described>,
}

#[derive(Deserialize)]
struct Described {
    platform: Platform,
}

#[derive(Deserialize)]
struct Platform {
    triple: String,
}

impl Build {
    pub fn is_reused(arguments: &Arguments) -> bool {
        arguments.has("--archive-file") || arguments.has("--binaries-metadata")
    }

    pub fn of(arguments: &Arguments) -> Result<Option<Self>> {
        let binaries: Option<Binaries> = metadata(arguments, "binaries-metadata")?;
        Ok(binaries.map(|binaries| binaries.rust_build_meta))
    }

    pub fn triples(&self) -> impl Iterator<Item = &str> {
        let all = self.platforms.targets.iter().chain([&self.platforms.host]);
        all.map(|described| &*described.platform.triple)
    }

    pub fn profile_folder(&self) -> Option<&str> {
        self.base_output_directories.first()?.file_name()?.to_str()
    }
}

/// `name` is that of an option that names the file, and of the same file in an archive.
pub fn metadata<T: DeserializeOwned>(arguments: &Arguments, name: &str) -> Result<Option<T>> {
    let archive = arguments.value("--archive-file");
    let Some(path) = archive
        .clone()
        .or_else(|| arguments.value(&format!("--{name}")))
    else {
        return Ok(None);
    };
    let read = || {
        let file = BufReader::new(File::open(&path)?);
        if archive.is_none() {
            return Ok(serde_json::from_reader(file)?);
        }
        // The metadata comes first, so little of the archive is unpacked.
        let wanted = Path::new("target/nextest")
            .join(name)
            .with_extension("json");
        for entry in tar::Archive::new(StreamingDecoder::new(file)?).entries()? {
            let entry = entry?;
            if entry.path()? == wanted {
                return Ok(serde_json::from_reader(BufReader::new(entry))?);
            }
        }
        bail!("it has no {}", wanted.display())
    };
    read().with_context(|| format!("cannot read {path}"))
}
