//! The last lines of a log, and what a line is worth as a program's last words.

use std::collections::VecDeque;

const MAX_RECENT_LINES: usize = 30;
pub(super) const MAX_QUOTED_LINES: usize = 8;

#[derive(Default)]
pub(super) struct RecentLines(VecDeque<String>);

impl RecentLines {
    /// Reuses the oldest line's buffer, so that a long log allocates nothing.
    pub(super) fn push(&mut self, text: &str) {
        let oldest = if self.0.len() == MAX_RECENT_LINES { self.0.pop_front() } else { None };
        let mut line = oldest.unwrap_or_default();
        text.clone_into(&mut line);
        self.0.push_back(line);
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &str> + Clone {
        self.0.iter().map(String::as_str)
    }
}

/// The last few of `lines`, as a failure quotes them.
pub(super) fn quote<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let lines: Vec<_> = lines.into_iter().collect();
    lines[lines.len().saturating_sub(MAX_QUOTED_LINES)..].iter().map(|&line| line.to_owned()).collect()
}

/// `line` without the count that Ray appends when several actors have printed it.
pub(super) fn without_repeat_count(line: &str) -> &str {
    if !line.ends_with("x across cluster]") && !line.ends_with("for more options.)") {
        return line;
    }
    line.rsplit_once(" [repeated ").map_or(line, |(line, _)| line)
}

/// Whether a line is of the kind that programs print as they exit, whatever went wrong.
pub(super) fn is_noise(line: &str) -> bool {
    const STARTS: [&str; 7] = [
        "wandb:",
        "CUDA kernel errors might be",
        "For debugging consider passing",
        "Compile with `TORCH_USE_CUDA_DSA`",
        "Search for `cudaError",
        "Exception raised from ",
        "terminate called ",
    ];
    STARTS.iter().any(|start| line.starts_with(start))
        || line.as_bytes().windows(4).any(|word| word.eq_ignore_ascii_case(b"warn"))
        || line.contains("NCCL INFO")
        || !line.contains(char::is_alphanumeric)
}

/// Whether a line reads like a program's own reason for exiting.
pub(super) fn is_fatal(line: &str) -> bool {
    ["fatal:", "error:", "Error:", "FATAL"].iter().any(|word| line.starts_with(word)) || line.contains(".py: error: ")
}

/// Whether a line that names an error also says that the program goes on.
pub(super) fn says_survived(line: &str) -> bool {
    const WORDS: [&str; 8] =
        ["retrying", "falling back", "fall back", "fallback", "skipping", "ignoring", "continuing", "dlerror"];
    let lower = line.to_ascii_lowercase();
    WORDS.iter().any(|word| lower.contains(word))
}
