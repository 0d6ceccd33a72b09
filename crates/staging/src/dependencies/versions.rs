//! Version ranges: translating Poetry's syntax to that of PEP 440, and testing whether a Python is in a range.

/// An operator and a version.
type Clause = (&'static str, String);

const OPERATORS: [&str; 10] = [">=", "<=", "==", "!=", "~=", ">", "<", "^", "~", "="];

/// PEP 440 has no `||`, so alternatives become the range from the first to the last.
pub(super) fn from_poetry(range: &str) -> String {
    let mut alternatives = alternatives(range);
    alternatives.sort_by_key(|clauses| {
        clauses.iter().find(|clause| is_lower_bound(clause)).map(|(_, version)| numbers(version))
    });
    let clauses = match &alternatives[..] {
        [first, .., last] => {
            let lower = first.iter().filter(|clause| is_lower_bound(clause)).map(|clause| as_bound(clause, ">="));
            let upper = last.iter().filter(|clause| is_upper_bound(clause)).map(|clause| as_bound(clause, "<="));
            lower.chain(upper).collect()
        }
        _ => alternatives.concat(),
    };
    clauses.iter().map(|(operator, version)| format!("{operator}{version}")).collect::<Vec<_>>().join(",")
}

/// The environment marker that holds for a Python in Poetry's `range`. A range that allows any has none.
pub(super) fn python_marker(range: &str) -> Option<String> {
    let comparison = |(operator, version): &Clause| {
        let variable = if numbers(version).len() > 2 { "python_full_version" } else { "python_version" };
        format!("{variable} {operator} '{version}'")
    };
    let all = |clauses: &Vec<Clause>| clauses.iter().map(comparison).collect::<Vec<_>>().join(" and ");
    let alternatives: Vec<_> = alternatives(range).iter().map(all).collect();
    alternatives.iter().all(|marker| !marker.is_empty()).then(|| alternatives.join(" or "))
}

/// The range that a plain version stands for: `==3.11.*` for `3.11`, and `==3.11.4` for `3.11.4`.
pub(super) fn python_range_for(version: &str) -> Option<String> {
    let is_plain = version.split('.').all(|part| part.parse::<u32>().is_ok());
    is_plain.then(|| format!("=={version}{}", if numbers(version).len() < 3 { ".*" } else { "" }))
}

/// Whether `version` is in `range`. Only the release numbers are compared, which is enough for a Python.
pub(super) fn allows(range: &str, version: &str) -> bool {
    let holds = |(operator, bound): &Clause| {
        let mut has = numbers(version);
        let mut limit = numbers(bound);
        let length = if bound.ends_with('*') { limit.len() } else { has.len().max(limit.len()) };
        has.resize(length, 0);
        limit.resize(length, 0);
        match *operator {
            ">=" => has >= limit,
            "<=" => has <= limit,
            ">" => has > limit,
            "<" => has < limit,
            "!=" => has != limit,
            _ => has == limit,
        }
    };
    alternatives(range).iter().any(|clauses| clauses.iter().all(holds))
}

/// The range from the lowest of `versions` to the highest.
pub(super) fn spanning(versions: &[&str]) -> String {
    let mut versions = versions.to_vec();
    versions.sort_by_key(|version| numbers(version));
    versions.dedup();
    match versions[..] {
        [lowest, .., highest] => format!(">={},<={}", public(lowest), public(highest)),
        _ => format!("=={}", versions.concat()),
    }
}

fn alternatives(range: &str) -> Vec<Vec<Clause>> {
    range.replace("||", "|").split('|').map(clauses).collect()
}

/// Commas and spaces separate the clauses of a range, but a space may also follow an operator.
fn clauses(range: &str) -> Vec<Clause> {
    let mut all = Vec::new();
    let mut operator = "==";
    for word in range.split([',', ' ']) {
        let written = OPERATORS.into_iter().find(|operator| word.starts_with(operator));
        operator = written.unwrap_or(operator);
        let version = word[written.map_or(0, str::len)..].trim_start_matches('v');
        if !version.is_empty() {
            all.extend(expand(operator, version));
            operator = "==";
        }
    }
    all
}

/// Turns `^`, `~`, `~=` and a wildcard into a lower and an upper bound.
fn expand(operator: &'static str, version: &str) -> Vec<Clause> {
    let numbers = numbers(version);
    let Some(last) = numbers.len().checked_sub(1) else { return Vec::new() };
    let start = public(version).trim_end_matches(".*").to_owned();
    // The upper bound is the version with the number at this index raised by one.
    let raised = match operator {
        "^" => numbers.iter().position(|&number| number > 0).unwrap_or(last),
        "~" => last.min(1),
        "~=" => last.saturating_sub(1),
        "==" | "=" if version.ends_with('*') => last,
        "==" | "=" => return vec![("==", version.to_owned())],
        "!=" => return vec![("!=", version.to_owned())],
        _ => return vec![(operator, start)],
    };
    let end = numbers[..raised].iter().copied().chain([numbers[raised].saturating_add(1)]);
    vec![(">=", start), ("<", end.map(|number| number.to_string()).collect::<Vec<_>>().join("."))]
}

fn is_lower_bound((operator, _): &Clause) -> bool {
    [">", ">=", "=="].contains(operator)
}

fn is_upper_bound((operator, _): &Clause) -> bool {
    ["<", "<=", "=="].contains(operator)
}

/// Replaces `==` by `bound`.
fn as_bound((operator, version): &Clause, bound: &'static str) -> Clause {
    (if *operator == "==" { bound } else { operator }, public(version).to_owned())
}

/// Removes a local part such as `+cu121`, which a range cannot have.
fn public(version: &str) -> &str {
    version.split('+').next().unwrap_or(version)
}

fn numbers(version: &str) -> Vec<u64> {
    let release = version.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
    release.split('.').map_while(|part| part.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn poetrys_ranges_mean_the_same_to_pip() {
        for (range, meant) in [
            ("^1.2.3", ">=1.2.3,<2"),
            ("^0.2.3", ">=0.2.3,<0.3"),
            ("^0.0.3", ">=0.0.3,<0.0.4"),
            ("^0.0", ">=0.0,<0.1"),
            ("^20230124", ">=20230124,<20230125"),
            ("^2.5.1+cpu", ">=2.5.1,<3"),
            ("^1.0.1-dev167", ">=1.0.1-dev167,<2"),
            ("~1.2.3", ">=1.2.3,<1.3"),
            ("~1", ">=1,<2"),
            ("~=1.4.2", ">=1.4.2,<1.5"),
            ("1.8.*", ">=1.8,<1.9"),
            ("2.1.0+cu118", "==2.1.0+cu118"),
            ("*", ""),
            (">= 1.2 < 1.5, != 1.3.*", ">=1.2,<1.5,!=1.3.*"),
            ("^2.0 || ^1.4", ">=1.4,<3"),
            ("<1.5 || >1.5", ""),
        ] {
            assert_eq!(from_poetry(range), meant, "{range}");
        }
        let marker = python_marker("~2.7 || >=3.6.2").unwrap();
        assert_eq!(marker, "python_version >= '2.7' and python_version < '2.8' or python_full_version >= '3.6.2'");
        assert_eq!(spanning(&["1.26.4", "1.9.0+cpu"]), ">=1.9.0,<=1.26.4");
    }

    #[test]
    fn a_python_is_in_a_range_by_its_numbers() {
        assert!([">=3.9,<3.12", "==3.11.*", "~=3.8", "!=3.9.*", ""].iter().all(|range| allows(range, "3.11.2")));
        assert!(!["==3.1.*", "<3.11", ">=3.11.3", "!=3.11.*"].iter().any(|range| allows(range, "3.11.2")));
    }
}
