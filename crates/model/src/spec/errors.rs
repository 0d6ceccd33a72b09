use std::collections::BTreeMap;
use std::fmt;

/// Everything that is wrong with a spec, keyed like `time_limit` or `env.HOME`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldErrors(pub BTreeMap<String, String>);

impl FieldErrors {
    pub fn single(field: &str, problem: impl Into<String>) -> Self {
        let mut errors = Self::default();
        errors.add(field, problem);
        errors
    }

    /// The first problem of a field stands.
    pub fn add(&mut self, field: &str, problem: impl Into<String>) {
        self.0.entry(field.to_owned()).or_insert_with(|| problem.into());
    }

    pub fn or<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl fmt::Display for FieldErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(|(field, problem)| format!("{field}: {problem}")).collect();
        f.write_str(&lines.join("; "))
    }
}

impl std::error::Error for FieldErrors {}

/// The refusal of `key`, with the nearest of the `known` ones.
pub fn unknown_key(key: &str, known: &[&str]) -> String {
    let key: String = key.chars().take(64).collect::<String>().to_lowercase();
    let nearest =
        known.iter().map(|known| (strsim::jaro_winkler(&key, known), known)).max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((likeness, nearest)) if likeness > 0.8 => format!("unknown key (did you mean {nearest}?)"),
        _ => format!("unknown key (known: {})", known.join(", ")),
    }
}
