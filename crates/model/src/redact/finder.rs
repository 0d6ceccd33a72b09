//! Finds known secrets in a text. It takes no memory besides the secrets: an automaton takes thirty times as much, and
//! each running job has a finder.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;

/// No secret is shorter.
pub(super) const MIN_SECRET_LENGTH: usize = 4;
/// A match of this many bytes from a secret's start counts as the secret, which keeps the search linear.
const DECISIVE_PREFIX: usize = 256;
const BUCKETS: usize = 1024;

#[derive(Default, PartialEq)]
pub(super) struct SecretFinder {
    /// A filter on a hash of the first bytes: true where some secret may begin with them. Empty if there is no secret.
    buckets: Vec<bool>,
    secrets: BTreeSet<String>,
}

fn bucket([a, b, c, d]: [u8; MIN_SECRET_LENGTH]) -> usize {
    (u32::from_le_bytes([a, b, c, d]).wrapping_mul(0x9e37_79b1) >> 16) as usize % BUCKETS
}

/// The length of the common prefix in bytes, counting only whole characters.
fn common_length(a: &str, b: &str) -> usize {
    a.floor_char_boundary(a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count())
}

impl SecretFinder {
    pub(super) fn new(secrets: BTreeSet<String>) -> Self {
        let mut buckets = vec![false; if secrets.is_empty() { 0 } else { BUCKETS }];
        for &start in secrets.iter().filter_map(|secret| secret.as_bytes().first_chunk()) {
            buckets[bucket(start)] = true;
        }
        Self { buckets, secrets }
    }

    /// The approximate memory in use, in bytes.
    pub(super) fn memory(&self) -> usize {
        self.buckets.len() + self.secrets.iter().map(|secret| secret.len() + 2 * size_of::<String>()).sum::<usize>()
    }

    pub(super) fn begins_a_secret(&self, text: &str) -> bool {
        self.secrets.range::<str, _>((Included(text), Unbounded)).next().is_some_and(|secret| secret.starts_with(text))
    }

    /// Finds the secrets from left to right, taking the longest at each position.
    pub(super) fn find_all(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        let mut at = 0;
        if self.secrets.is_empty() {
            return found;
        }
        while let Some(&start) = text.as_bytes()[at..].first_chunk() {
            if self.buckets[bucket(start)]
                && let Some(length) = text.get(at..).and_then(|rest| self.longest_at_start(rest))
            {
                found.push(at..at + length);
                at += length;
            } else {
                at += 1;
            }
        }
        found
    }

    /// Of all secrets, the two between which `text` would be sorted have most in common with it.
    fn longest_at_start(&self, mut text: &str) -> Option<usize> {
        let after = self.secrets.range::<str, _>((Excluded(text), Unbounded)).next();
        let mut long = after.map(|secret| common_length(secret, text)).filter(|&length| length >= DECISIVE_PREFIX);
        while text.len() >= MIN_SECRET_LENGTH
            && let Some(before) = self.secrets.range::<str, _>((Unbounded, Included(text))).next_back()
        {
            let length = common_length(before, text);
            if length == before.len() || length >= DECISIVE_PREFIX {
                long = long.max(Some(length));
                break;
            }
            text = &text[..length];
        }
        long
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_finds_what_trying_each_secret_at_each_place_finds(
            secrets in proptest::collection::btree_set("[aéè]{4,7}", 0..12),
            text in "[aéè]{0,60}",
        ) {
            let mut expected: Vec<Range<usize>> = Vec::new();
            for (at, _) in text.char_indices() {
                let longest = secrets.iter().filter(|it| text[at..].starts_with(*it)).map(String::len).max();
                if expected.last().is_none_or(|last| last.end <= at) {
                    expected.extend(longest.map(|length| at..at + length));
                }
            }
            prop_assert_eq!(SecretFinder::new(secrets).find_all(&text), expected);
        }
    }

    #[test]
    fn a_long_secret_is_found_whole_and_so_is_a_long_beginning_of_it() {
        let secret = "m".repeat(100_000) + "n";
        let finder = SecretFinder::new([secret.clone()].into());
        for (text, length) in [(&*secret, secret.len()), (&secret[..DECISIVE_PREFIX], DECISIVE_PREFIX)] {
            for next in ['a', 'z'] {
                assert_eq!(finder.find_all(&format!("={text}{next}")).pop(), Some(1..length + 1));
            }
        }
        assert!(finder.find_all(&secret[..DECISIVE_PREFIX - 1]).is_empty());
        assert_eq!(finder.find_all(&"m".repeat(1_000_000)).len(), 10);
    }
}
