//! Selects many names with few patterns.
//!
//! GoogleTest copies its filter for each case, and Catch2 tries each pattern on each case. With a
//! pattern for each name, both take time in the square of the number of cases.

/// One pattern.
#[derive(Debug, PartialEq)]
pub enum Cover<'a> {
    Name(&'a str),
    /// All names that begin with this.
    Prefix(&'a str),
}

/// Patterns for exactly those of `all` that are wanted. No prefix has a character that `is_special`.
pub fn cover<'a>(
    all: impl Iterator<Item = (&'a str, bool)>,
    is_special: fn(char) -> bool,
) -> Vec<Cover<'a>> {
    let mut all = Vec::from_iter(all);
    all.sort_unstable();
    let runs = Vec::from_iter(all.chunk_by(|one, other| one.1 == other.1));
    let mut patterns = Vec::new();
    for (index, run) in runs.iter().enumerate().filter(|(_, run)| run[0].1) {
        // In sorted order, the unwanted names that share most with these are their neighbours.
        let before = index.checked_sub(1).and_then(|it| runs[it].last());
        let after = runs.get(index + 1).and_then(|run| run.first());
        let mut rest = *run;
        while let [(name, _), ..] = *rest {
            let shared = before.into_iter().chain(after);
            let shared = shared.map(|(other, _)| shared_bytes(name, other)).max();
            let mut ends = shared.unwrap_or(0) + 1..=name.len();
            let prefix =
                (ends.find_map(|end| name.get(..end))).filter(|it| !it.contains(is_special));
            let count = prefix.map_or(1, |it| rest.partition_point(|name| name.0.starts_with(it)));
            patterns.push(match prefix {
                Some(prefix) if count > 1 => Cover::Prefix(prefix),
                _ => Cover::Name(name),
            });
            rest = &rest[count..];
        }
    }
    patterns
}

fn shared_bytes(one: &str, other: &str) -> usize {
    let pairs = one.bytes().zip(other.bytes());
    pairs.take_while(|(one, other)| one == other).count()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn exactly_the_wanted_names_are_covered() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut all = BTreeMap::new();
            for _ in 0..random.usize(..60) {
                let letters =
                    (0..random.usize(1..5)).map(|_| ['a', 'é', 'è', '*'][random.usize(..4)]);
                let name: String = letters.collect();
                all.insert(name, random.usize(..5) > 0);
            }
            let patterns = cover(all.iter().map(|(name, it)| (&**name, *it)), |it| it == '*');
            for (name, is_wanted) in &all {
                let matches = |pattern: &&Cover<'_>| match **pattern {
                    Cover::Name(it) => it == name,
                    Cover::Prefix(it) => !it.contains('*') && name.starts_with(it),
                };
                let count = patterns.iter().filter(matches).count();
                assert_eq!(count, usize::from(*is_wanted), "{name} {patterns:?}");
            }
        }
    }

    #[test]
    fn the_rest_of_a_long_series_takes_few_patterns() {
        let names = Vec::from_iter((0..200_000).map(|number| format!("Suite.Case/{number}")));
        let all = (names.iter().enumerate()).map(|(index, name)| (&**name, index > 77));
        assert!(cover(all, |_| false).len() < 1000);
    }
}
