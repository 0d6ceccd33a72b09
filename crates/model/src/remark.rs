use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A waiting reason or a warning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Remark {
    /// A stable word for programs.
    pub kind: String,
    /// One line for people.
    pub summary: String,
}

impl Remark {
    pub fn new(kind: &str, summary: impl Into<String>) -> Self {
        Self { kind: kind.to_owned(), summary: summary.into() }
    }

    /// Of a daemon's warnings: one that keeps jobs or messages from going on. The others hold for as long as it runs.
    pub fn is_urgent(&self) -> bool {
        ["storage", "driver", "node", "notify", "squeue"].contains(&self.kind.as_str())
    }
}

/// `1 GPU`, `2 GPUs`.
pub fn count<N: Copy + std::fmt::Display + PartialEq + From<u8>>(number: N, noun: &str) -> String {
    let ending = if number == N::from(1) { "" } else { "s" };
    format!("{number} {noun}{ending}")
}

/// `a, b, c and 4 more`.
pub fn some_of(paths: &[impl AsRef<std::path::Path>]) -> String {
    const NAMED: usize = 3;
    let names: Vec<_> = paths.iter().take(NAMED).map(|path| path.as_ref().to_string_lossy()).collect();
    let more = (paths.len() > NAMED).then(|| format!(" and {} more", paths.len() - NAMED));
    names.join(", ") + &more.unwrap_or_default()
}
