//! The profile that tests are built with.

use std::ffi::OsString;
use std::path::Path;

use toml::Value;

use super::config::{self, Config, Layer, Origin};

const ALLOCATOR: &str = "hostalloc";

/// The name of the profile's folder.
pub fn folder(profile: &str) -> &str {
    match profile {
        "dev" | "test" => "debug",
        "bench" => "release",
        other => other,
    }
}

/// Unoptimised, the allocator slows every test down. This gives the argument that optimises it,
/// unless the user has chosen its level or the profile optimises it already.
pub fn optimise_the_allocator(mut config: Config, root: &Path, profile: &str) -> Option<OsString> {
    let manifest = config::read(&root.join("Cargo.toml")).ok()?;
    config.0.push(Layer::new(Origin::FoundFile, manifest, root));
    let lineage = lineage(&config, profile)?;

    let level = (lineage.iter()).find_map(|name| config.get(&["profile", name, "opt-level"]));
    let is_low = |level: Value| {
        matches!(level.as_integer(), Some(0 | 1)) || matches!(level.as_str(), Some("0" | "1"))
    };
    let specs = |name: &str| {
        let specs = config.names(&["profile", name, "package"]).into_iter();
        specs.filter(|spec| package_name(spec) == ALLOCATOR)
    };
    let is_chosen = lineage.iter().any(|name| {
        (specs(name).chain(["*".into()])).any(|spec| {
            config
                .get(&["profile", name, "package", &spec, "opt-level"])
                .is_some()
        })
    });
    if is_chosen || !level.is_none_or(is_low) {
        return None;
    }
    // Cargo refuses a profile that names one package in two ways.
    let spec = lineage.iter().flat_map(|name| specs(name)).next();
    let spec = spec.as_deref().unwrap_or(ALLOCATOR);
    Some(config::argument(
        &["profile", profile, "package", spec, "opt-level"],
        2,
    ))
}

/// The profile and those that it inherits from, if they lead to `dev`.
fn lineage(config: &Config, profile: &str) -> Option<Vec<String>> {
    let mut lineage = vec![profile.to_owned()];
    loop {
        let name = lineage.last()?.as_str();
        let parent = match (name, config.get(&["profile", name, "inherits"])) {
            ("dev", _) => return Some(lineage),
            (_, Some(Value::String(parent))) if !lineage.contains(&parent) => parent,
            ("test", None) => "dev".into(),
            _ => return None,
        };
        lineage.push(parent);
    }
}

/// From `NAME`, `NAME@VERSION`, `NAME:VERSION`, `URL#NAME@VERSION` or `URL/NAME#VERSION`.
fn package_name(spec: &str) -> &str {
    let (url, fragment) = spec.split_once('#').unwrap_or((spec, ""));
    let named = match fragment.starts_with(|first: char| !first.is_ascii_digit()) {
        true => fragment,
        false => url
            .split('?')
            .next()
            .and_then(|url| url.rsplit('/').next())
            .unwrap_or(url),
    };
    named.split(['@', ':']).next().unwrap_or(named)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_spec_names_its_package() {
        for spec in [
            "hostalloc",
            "hostalloc@0.1",
            "hostalloc:0.1.0",
            "path+file:///src/hostalloc",
            "path+file:///src/hostalloc#0.1.0",
            "git+file:///src/hostalloc?branch=next#0.1.0",
            "path+file:///src/vendored#hostalloc@0.1.0",
        ] {
            assert_eq!(package_name(spec), ALLOCATOR, "{spec}");
        }
        assert_eq!(package_name("path+file:///src/hostalloc#other@1"), "other");
    }
}
