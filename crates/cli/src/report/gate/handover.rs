//! Passes a gate to other processes. Its baseline may have been a pipe, which is read only once.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use hostalloc_protocol::TestId;
use serde::{Deserialize, Serialize};

use super::{Check, Gate, Tolerance, baseline, save};
use crate::report::Tolerances;

const BASELINE: &str = "baseline.json";
const OPTIONS: &str = "gate.json";

#[derive(Serialize, Deserialize)]
struct Options {
    checks: Vec<Check>,
    tolerance: Option<Tolerance>,
    of_tests: Vec<(TestId, Tolerance)>,
}

impl Gate {
    pub fn hand_over(&self, folder: &Path, tolerances: &Tolerances) -> Result<()> {
        let ids = self.baseline.keys().map(|key| key.id());
        let of_tests = ids.filter_map(|id| (tolerances.of_test)(&id).map(|own| (id, own)));
        let options = Options {
            checks: self.checks.clone(),
            tolerance: self.tolerance.or(tolerances.default),
            of_tests: of_tests.collect(),
        };
        let mut out = BufWriter::new(File::create(folder.join(BASELINE))?);
        save::write(&mut out, &self.baseline)?;
        out.flush()?;
        Ok(fs::write(
            folder.join(OPTIONS),
            serde_json::to_vec(&options)?,
        )?)
    }

    pub fn take_over(folder: &Path) -> Result<(Self, Tolerances)> {
        let options: Options = serde_json::from_slice(&fs::read(folder.join(OPTIONS))?)?;
        let gate = Self {
            baseline: baseline::read(&folder.join(BASELINE))?,
            checks: options.checks,
            tolerance: options.tolerance,
        };
        let name = |id: TestId| (id.package, id.binary, id.test);
        let of_tests = options
            .of_tests
            .into_iter()
            .map(|(id, own)| (name(id), own));
        let of_tests: HashMap<_, _> = of_tests.collect();
        let tolerances = Tolerances {
            default: None,
            of_test: Box::new(move |id| of_tests.get(&name(id.clone())).copied()),
        };
        Ok((gate, tolerances))
    }
}
