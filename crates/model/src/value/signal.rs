//! Signals by name.

use std::fmt;
use std::str::FromStr;

use serde_with::SerializeDisplay;

use crate::ParseError;

/// A Linux signal, written like `TERM`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay)]
pub struct Signal(pub i32);

/// Signals 1 to 31, as numbered on x86, Arm, PowerPC and RISC-V.
const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];

impl Signal {
    pub const KILL: Self = Self(9);
    pub const TERM: Self = Self(15);
    pub const CONT: Self = Self(18);
    pub const USR1: Self = Self(10);
    pub const USR2: Self = Self(12);

    /// `SIGKILL`, or `signal 40` for one without a name.
    pub fn long_name(self) -> String {
        let name = self.to_string();
        if name.starts_with(char::is_numeric) { format!("signal {name}") } else { format!("SIG{name}") }
    }
}

/// TERM, as for `kill`.
impl Default for Signal {
    fn default() -> Self {
        Self::TERM
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (1..).zip(NAMES).find(|&(number, _)| number == self.0) {
            Some((_, name)) => f.write_str(name),
            None => self.0.fmt(f),
        }
    }
}

impl FromStr for Signal {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let upper = text.trim().to_ascii_uppercase();
        let wanted = upper.strip_prefix("SIG").unwrap_or(&upper);
        (1..)
            .zip(NAMES)
            .find(|&(number, name)| name == wanted || wanted.parse() == Ok(number))
            .map(|(number, _)| Self(number))
            .ok_or_else(|| ParseError(format!("{text:?} is not a signal; expected a name like TERM, INT or USR1")))
    }
}

deserialize_from_text!(Signal, "a signal name like \"TERM\"");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_read_by_name_or_number() {
        for text in ["USR1", "usr1", "SIGUSR1", "10"] {
            assert_eq!(text.parse(), Ok(Signal(10)));
        }
        for text in ["", "0", "99", "TERMINATE"] {
            assert!(text.parse::<Signal>().is_err(), "{text}");
        }
    }
}
