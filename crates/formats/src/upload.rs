//! How the files of an attempt reach a server that does not share the node's disk.
//!
//! A request holds [`Piece`]s, and its answer the [`Lengths`] that the files then have. A piece names its place, so it
//! may be sent twice, and an empty request tells a new agent where to go on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trainyard_model::metrics::MAX_NAMES;

use crate::manifest::FACTS_FILE;
use crate::series::{GPU_FILES, INDEX_FILE, series_file};
use crate::{artifact, log};

pub type Lengths = BTreeMap<String, u64>;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UploadQuery {
    /// Nothing will follow, so the files are synced before the answer.
    pub last: bool,
}

/// Written as a line `FILE OFFSET LENGTH`, and then the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    pub file: &'a str,
    pub offset: u64,
    pub bytes: &'a [u8],
}

/// Whether the server keeps the file of this name. No other is accepted.
pub fn is_uploaded(file: &str) -> bool {
    [log::TEXT_FILE, log::MARKS_FILE, INDEX_FILE, artifact::ARTIFACTS_FILE, artifact::REST_FILE, FACTS_FILE]
        .contains(&file)
        || is_series(file)
        || GPU_FILES.iter().any(|&(_, name)| name == file)
}

pub fn is_series(file: &str) -> bool {
    let number = file.rsplit_once('.').and_then(|(_, number)| number.parse().ok());
    // A name may have one series from the log and one from files.
    number.is_some_and(|number| number < 2 * MAX_NAMES && file == series_file(number))
}

impl<'a> Piece<'a> {
    pub fn append_to(self, body: &mut Vec<u8>) {
        body.extend_from_slice(format!("{} {} {}\n", self.file, self.offset, self.bytes.len()).as_bytes());
        body.extend_from_slice(self.bytes);
    }

    pub fn parse_all(mut body: &'a [u8]) -> Option<Vec<Self>> {
        let mut pieces = Vec::new();
        while !body.is_empty() {
            let (line, rest) = body.split_at(body.iter().position(|&byte| byte == b'\n')? + 1);
            let mut words = str::from_utf8(line).ok()?.split_whitespace();
            let file = words.next().filter(|file| is_uploaded(file))?;
            let offset = words.next()?.parse().ok()?;
            let (bytes, rest) = rest.split_at_checked(words.next()?.parse().ok()?)?;
            pieces.push(Self { file, offset, bytes });
            body = rest;
        }
        Some(pieces)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_pieces_of_known_files_are_read() {
        let pieces =
            [Piece { file: "series.7", offset: 24, bytes: b"a\nb" }, Piece { file: "log", offset: 0, bytes: b"" }];
        let mut body = Vec::new();
        for piece in pieces {
            piece.append_to(&mut body);
        }
        assert_eq!(Piece::parse_all(&body), Some(pieces.into()));
        for body in ["log 0 2\na", "log 0\n", "../log 0 0\n", "series.+1 0 0\n", "series.400 0 0\n", "spec.json 0 0\n"]
        {
            assert_eq!(Piece::parse_all(body.as_bytes()), None, "{body}");
        }
    }
}
