//! Parsing one frame by itself, without regard to the rest of the log.

mod bar;
pub(crate) mod names;
mod parsed;
mod phrases;
mod table;
mod tokens;

pub(crate) use bar::{Bar, BarPurpose};
pub(crate) use parsed::{Count, Epoch, ParsedFrame};
pub(crate) use table::ColumnTable;

/// Removes the prefixes with which launchers mark a line's rank: `[rank1]:`, `[default1]:`, `[rank 1]`.
pub(crate) fn split_rank(mut text: &str) -> (Option<u32>, &str) {
    let mut rank = None;
    while let Some(rest) = ["[rank", "[default", "[Rank", "[RANK"].iter().find_map(|prefix| text.strip_prefix(prefix))
        && let Some((number, rest)) = rest.split_once(']')
        && let Ok(number) = number.trim_start_matches([' ', ':']).parse()
    {
        let rest = rest.strip_prefix(':').unwrap_or(rest);
        rank = Some(number);
        text = rest.strip_prefix(' ').unwrap_or(rest);
    }
    (rank, text)
}
