//! A Catch2 command line, taken apart so that a batch can keep some of it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The short options of both versions. Those that take a value have it in [`WITH_VALUE`].
const SHORT: [(&str, &str); 22] = [
    ("-?", "--help"),
    ("-h", "--help"),
    ("-l", "--list-tests"),
    ("-t", "--list-tags"),
    ("-s", "--success"),
    ("-b", "--break"),
    ("-e", "--nothrow"),
    ("-i", "--invisibles"),
    ("-o", "--out"),
    ("-r", "--reporter"),
    ("-n", "--name"),
    ("-a", "--abort"),
    ("-x", "--abortx"),
    ("-w", "--warn"),
    ("-d", "--durations"),
    ("-D", "--min-duration"),
    ("-f", "--input-file"),
    ("-#", "--filenames-as-tags"),
    ("-c", "--section"),
    ("-v", "--verbosity"),
    ("-g", "--generator-index"),
    ("-p", "--path-filter"),
];
const WITH_VALUE: &str = "--out --reporter --name --abortx --warn --durations --min-duration \
    --input-file --section --verbosity --generator-index --path-filter --order --rng-seed \
    --use-colour --colour-mode --wait-for-keypress --benchmark-samples --benchmark-resamples \
    --benchmark-confidence-interval --benchmark-warmup-time --shard-count --shard-index \
    --premature-exit-guard-file";
const OTHER_SWITCHES: &str = "--skip-benchmarks --benchmark-no-analysis --allow-running-no-tests";
/// The name that a test spec has among the options.
pub const SPEC: &str = "";

/// One option with its value, or one test spec.
struct Item {
    /// The long name.
    name: String,
    value: OsString,
    /// As the user gave it.
    words: Vec<OsString>,
}

pub struct Options(Vec<Item>);

#[derive(Clone, PartialEq)]
pub enum Target {
    Out,
    Err,
    File(PathBuf),
}

pub struct Reporter {
    /// In lower case.
    pub name: String,
    /// The user's `name::key=value`. `None` if a variable asks for it.
    pub spec: Option<String>,
    pub target: Target,
}

impl Options {
    pub fn parse(arguments: &[OsString]) -> Self {
        let long = |name: &str| SHORT.iter().find(|it| it.0 == name).map(|it| it.1);
        let is_in = |list: &str, name: &str| list.split_whitespace().any(|it| it == name);
        // Catch2 reads `-sr` as `-s -r`.
        let mut words = arguments.iter().flat_map(|word| {
            let letters = word
                .to_str()
                .and_then(|it| it.strip_prefix('-'))
                .unwrap_or_default();
            let shorts = Vec::from_iter(letters.chars().map(|letter| format!("-{letter}")));
            match shorts.len() > 1 && shorts.iter().all(|it| long(it).is_some()) {
                true => shorts.into_iter().map(OsString::from).collect(),
                false => vec![word.clone()],
            }
        });
        let (mut items, mut may_be_value) = (Vec::<Item>::new(), false);
        while let Some(word) = words.next() {
            let bytes = word.as_bytes();
            let mut item = Item {
                name: SPEC.into(),
                value: word.clone(),
                words: vec![word.clone()],
            };
            if !bytes.starts_with(b"-") {
                // After an option of the client's own `main`, it is kept with that option.
                match items
                    .last_mut()
                    .filter(|_| std::mem::take(&mut may_be_value))
                {
                    Some(option) => option.words.push(word),
                    None => items.push(item),
                }
                continue;
            }
            let mut parts = bytes.splitn(2, |byte| b" :=".contains(byte));
            let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
            let attached = parts.next().map(|it| OsStr::from_bytes(it).to_owned());
            item.name = long(&name).unwrap_or(&name).into();
            let is_known = SHORT.iter().any(|it| it.1 == item.name) || is_in(OTHER_SWITCHES, &name);
            let takes_value = is_in(WITH_VALUE, &item.name);
            may_be_value = !is_known && !takes_value && attached.is_none();
            if takes_value && attached.is_none() {
                item.words.extend(words.next());
            }
            item.value = attached.or(item.words.get(1).cloned()).unwrap_or_default();
            items.push(item);
        }
        Self(items)
    }

    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a OsStr> {
        (self.0.iter().filter(move |item| item.name == name)).map(|item| &*item.value)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(self.values(name).last()?.to_string_lossy().into())
    }

    pub fn has(&self, name: &str) -> bool {
        self.values(name).next().is_some()
    }

    pub fn without<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a OsString> {
        let kept = self.0.iter().filter(|item| !names.contains(&&*item.name));
        kept.flat_map(|item| &item.words)
    }

    /// Whether a word follows an option of the client's own, which may be its value or a spec.
    pub fn may_have_specs(&self) -> bool {
        let takes_value = |name: &str| WITH_VALUE.split_whitespace().any(|it| it == name);
        (self.0.iter()).any(|item| item.words.len() > 1 && !takes_value(&item.name))
    }

    pub fn runs_no_test(&self) -> bool {
        let is_query =
            |name: &str| name.starts_with("--list-") || ["--help", "--libidentify"].contains(&name);
        self.0.iter().any(|item| is_query(&item.name))
    }

    /// Whether it gives one name with no wildcard or tag, as `catch_discover_tests` does.
    pub fn selects_one_case(&self) -> bool {
        let [spec] = Vec::from_iter(self.values(SPEC))[..] else {
            return false;
        };
        let spec = spec.to_string_lossy();
        let plain = spec
            .replace("\\\\", "")
            .replace("\\,", "")
            .replace("\\[", "");
        !(self.has("--input-file")
            || plain.contains([',', '['])
            || plain.starts_with(['~', '*'])
            || plain.ends_with('*'))
    }

    /// How many failures end the run.
    pub fn most_failures(&self) -> Option<usize> {
        let count = self.text("--abortx").and_then(|it| it.parse().ok());
        count.or(self.has("--abort").then_some(1))
    }

    pub fn reporters(&self, version: u8) -> Vec<Reporter> {
        let target = |path: &OsStr| match path.as_bytes() {
            b"" | b"-" | b"%stdout" => Target::Out,
            b"%stderr" | b"%debug" => Target::Err,
            _ => Target::File(path.into()),
        };
        let default = target(self.values("--out").last().unwrap_or_default());
        let mut specs = Vec::from_iter(self.values("--reporter").map(OsStr::to_string_lossy));
        specs.extend(specs.is_empty().then_some("console".into()));
        let given = specs.iter().map(|spec| Reporter {
            name: spec.split("::").next().unwrap_or_default().to_lowercase(),
            spec: Some(spec.to_string()),
            target: (spec.split("::").find_map(|it| it.strip_prefix("out=")))
                .map_or(default.clone(), |path| target(path.as_ref())),
        });
        let is_under_bazel = version > 2 && env::var_os("BAZEL_TEST").is_some();
        let by_bazel = env::var_os("XML_OUTPUT_FILE").filter(|_| is_under_bazel);
        let by_bazel = by_bazel.map(|path| Reporter {
            name: "junit".into(),
            spec: None,
            target: Target::File(path.into()),
        });
        given.chain(by_bazel).collect()
    }
}

impl Reporter {
    /// The user's spec, with `path` as its output.
    pub fn writing_to(&self, path: &OsStr) -> OsString {
        let parts = self.spec.iter().flat_map(|spec| spec.split("::"));
        let kept = Vec::from_iter(parts.filter(|part| !part.starts_with("out=")));
        OsString::from_iter([kept.join("::").as_ref(), "::out=".as_ref(), path])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn specs_are_told_from_the_values_of_any_option() {
        let words = "a -sr junit --out=o.xml --device 0 b --own=1 c -x:2 -c d --success e";
        let options = Options::parse(&Vec::from_iter(words.split(' ').map(OsString::from)));
        assert_eq!(Vec::from_iter(options.values(SPEC)), ["a", "b", "c", "e"]);
        let kept = Vec::from_iter(options.without(&[SPEC, "--reporter", "--out"]).cloned());
        assert_eq!(
            kept.join(" ".as_ref()),
            "-s --device 0 --own=1 -x:2 -c d --success"
        );
        assert_eq!(options.most_failures(), Some(2));
        assert!(options.reporters(2)[0].target == Target::File("o.xml".into()));
    }
}
