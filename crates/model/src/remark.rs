use serde::{Deserialize, Serialize};

/// A waiting reason or a warning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
}

/// `1 GPU`, `2 GPUs`.
pub fn count<N: Copy + std::fmt::Display + PartialEq + From<u8>>(number: N, noun: &str) -> String {
    let ending = if number == N::from(1) { "" } else { "s" };
    format!("{number} {noun}{ending}")
}
