//! The prefixes with which launchers mark whose line it is: torchrun's, MPI's, Ray's and those of `srun --label`.

/// A number that begins this many lines in a row is a task's label. A counter would have moved on.
const LINES_TO_PROVE_LABEL: u8 = 3;

/// The process that has printed a line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Speaker {
    #[default]
    Unknown,
    Rank(u32),
    /// A Ray actor, by its pid.
    Actor(u32),
}

impl Speaker {
    pub(crate) fn rank(self) -> Option<u32> {
        if let Self::Rank(rank) = self { Some(rank) } else { None }
    }
}

/// Removes prefixes. `12: ` may be srun's label or a script's own counter, so that one takes the lines before to tell.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Prefixes {
    /// The highest label that is proven. srun labels every line, so a line without one disproves them all.
    highest_label: Option<u32>,
    /// The number that the last lines began with, and how many did.
    repeated: (u32, u8),
}

impl Prefixes {
    /// `starts_line` is unset for a frame that redraws a line, which no launcher marks again.
    pub(crate) fn split<'a>(&mut self, mut text: &'a str, starts_line: bool) -> (Speaker, &'a str) {
        let mut speaker = Speaker::Unknown;
        match leading_number(text) {
            Some((number, rest)) if self.is_label(number, rest) => {
                speaker = Speaker::Rank(number);
                text = rest;
            }
            None if starts_line => *self = Self::default(),
            _ => {}
        }
        while let Some((inner, rest)) = rank_prefix(text).or_else(|| ray_prefix(text)) {
            speaker = inner;
            text = rest.strip_prefix(' ').unwrap_or(rest);
        }
        (speaker, text)
    }

    fn is_label(&mut self, number: u32, rest: &str) -> bool {
        let (last, lines) = self.repeated;
        self.repeated = (number, if number == last { lines.saturating_add(1) } else { 1 });
        let is_no_report =
            rest.trim_ascii_start().starts_with(['{', '[']) || !rest.contains(|c: char| c.is_ascii_digit());
        if is_no_report || self.repeated.1 >= LINES_TO_PROVE_LABEL {
            self.highest_label = self.highest_label.max(Some(number));
        }
        Some(number) <= self.highest_label
    }
}

/// ` 12: text`.
fn leading_number(text: &str) -> Option<(u32, &str)> {
    let (number, rest) = split_number(text.trim_ascii_start())?;
    let rest = rest.strip_prefix(':')?;
    Some((number, if rest.is_empty() { rest } else { rest.strip_prefix(' ')? }))
}

/// `[rank1]:`, `[default1]:`, `[Rank 1]`, and Open MPI's `[1,1]<stdout>:`.
fn rank_prefix(text: &str) -> Option<(Speaker, &str)> {
    let inside = text.strip_prefix('[')?;
    let name = ["rank", "default", "Rank", "RANK", "1,"].into_iter().find(|name| inside.starts_with(name))?;
    let (rank, rest) = split_number(inside[name.len()..].trim_start_matches([' ', ':', '=']))?;
    let mut rest = rest.strip_prefix(']')?;
    if name == "1," {
        rest = rest.strip_prefix("<stdout>").or_else(|| rest.strip_prefix("<stderr>"))?;
    }
    Some((Speaker::Rank(rank), rest.strip_prefix(':').unwrap_or(rest)))
}

/// `(Trainer pid=311)`, `(pid=311, ip=10.0.0.2)` or `(worker1, rank=1, pid=311)`. Some versions print `pid=None`.
fn ray_prefix(text: &str) -> Option<(Speaker, &str)> {
    let (inside, rest) = text.strip_prefix('(')?.split_once(')')?;
    let pid = split_number(inside.split_once("pid=")?.1);
    Some((pid.map_or(Speaker::Unknown, |(pid, _)| Speaker::Actor(pid)), rest))
}

fn split_number(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    Some((digits.parse().ok()?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split_all(log: &str) -> Vec<(Option<u32>, &str)> {
        let mut prefixes = Prefixes::default();
        log.lines().map(|line| prefixes.split(line, true)).map(|(speaker, text)| (speaker.rank(), text)).collect()
    }

    #[test]
    fn each_launchers_prefix_is_removed() {
        let log =
            "[default1]:[rank 1] a\n[1,3]<stdout>:b\n(Worker pid=9, ip=10.0.0.2) [rank2]:   c\n(main pid=9) d\n[1,2] e";
        assert_eq!(split_all(log), [(Some(1), "a"), (Some(3), "b"), (Some(2), "  c"), (None, "d"), (None, "[1,2] e")]);
    }

    #[test]
    fn a_leading_number_is_a_label_unless_it_may_be_a_counter() {
        assert_eq!(split_all("1: {'loss': 2}\n 0: loss 2"), [(Some(1), "{'loss': 2}"), (Some(0), "loss 2")]);
        assert_eq!(split_all("1: loss 3\n2: loss 2"), [(None, "1: loss 3"), (None, "2: loss 2")]);
        assert_eq!(split_all("1: loss 3\n1: loss 2\n1: loss 1")[2], (Some(1), "loss 1"));
        assert_eq!(split_all("7: cat\nclasses\n1: loss 3")[2], (None, "1: loss 3"));
    }
}
