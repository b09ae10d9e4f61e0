//! Builds the stand-in libraries, and points a child process at one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

/// A library of ours that the real loader takes for a vendor's.
#[derive(Clone, Copy)]
pub struct StandIn {
    backend: &'static str,
    /// Names its folder.
    variant: &'static str,
    /// Each source, and the library that it becomes.
    libraries: &'static [(&'static str, &'static str)],
    flags: &'static [&'static str],
}

impl StandIn {
    pub const CUDA: Self = Self {
        backend: "cuda",
        variant: "cuda",
        libraries: &[("cuda.c", "libcuda.so.1"), ("cufile.c", "libcufile.so.0")],
        flags: &[],
    };
    pub const HIP: Self = Self {
        backend: "hip",
        variant: "hip",
        libraries: &[("hip.c", "libamdhip64.so.7")],
        flags: &[],
    };
    pub const HIP_WITH_REAL_HEADERS: Self = Self {
        variant: "hip-real-headers",
        flags: &["-DREAL_HEADERS", "-D__HIP_PLATFORM_AMD__"],
        ..Self::HIP
    };
    pub const ASCEND: Self = Self {
        backend: "ascend",
        variant: "ascend",
        libraries: &[("acl.c", "libacl_rt.so")],
        flags: &[],
    };
    pub const OLD_ASCEND: Self = Self {
        variant: "old-ascend",
        libraries: &[("acl.c", "libascendcl.so")],
        flags: &["-DOLD_RELEASE"],
        ..Self::ASCEND
    };

    /// The variables that select it.
    pub fn env(self) -> [(&'static str, PathBuf); 2] {
        [
            ("LD_LIBRARY_PATH", self.folder()),
            ("HOSTALLOC_BACKEND", self.backend.into()),
        ]
    }

    /// Builds it, once a process.
    pub fn folder(self) -> PathBuf {
        static BUILT: Mutex<Vec<&str>> = Mutex::new(Vec::new());
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR"))
            .join("stand-ins")
            .join(self.variant);
        let mut built = BUILT.lock().unwrap();
        if !built.contains(&self.variant) {
            fs::create_dir_all(&folder).unwrap();
            let mut earlier = None;
            for (source, library) in self.libraries {
                let library = folder.join(library);
                self.compile(source, earlier.as_deref(), &library);
                earlier = Some(library);
            }
            built.push(self.variant);
        }
        folder
    }

    fn compile(self, source: &str, dependency: Option<&Path>, library: &Path) {
        let package = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut sources = package
            .ancestors()
            .map(|root| root.join("tests/device/stand_ins").join(source));
        // Other test processes may be loading the library, so it is replaced in one step.
        let fresh = library.with_extension(std::process::id().to_string());
        let output = Command::new("cc")
            .args(["-shared", "-fPIC", "-pthread", "-Wall", "-Wextra"])
            .args(self.flags)
            .arg(sources.find(|source| source.exists()).unwrap())
            .args(dependency)
            .arg("-o")
            .arg(&fresh)
            .output()
            .expect("cc, which Rust links with");
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        fs::rename(fresh, library).unwrap();
    }
}
