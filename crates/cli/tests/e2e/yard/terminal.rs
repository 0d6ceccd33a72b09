//! A shell in tmux, which stands for a user's terminal.

use super::{Running, Yard, until};

pub(crate) struct Terminal(Yard);

impl Terminal {
    /// Of 80×24, with `line` typed in.
    pub(crate) fn new(yard: &Yard, line: &str) -> Self {
        let terminal = Self(yard.with(&[("LANG", "C.UTF-8"), ("PS1", "prompt> ")]));
        terminal.tmux(&["new-session", "-d", "-x80", "-y24", "bash", "--norc"]);
        terminal.type_line(line);
        terminal
    }

    #[track_caller]
    pub(crate) fn tmux(&self, arguments: &[&str]) -> String {
        let mut tmux = self.0.program("tmux");
        Running::start(tmux.args(["-f", "/dev/null", "-S"]).arg(self.0.root().join("tmux")).args(arguments))
            .finish()
            .ok()
    }

    /// By their names in tmux.
    pub(crate) fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys", "--"], keys].concat());
    }

    pub(crate) fn type_line(&self, line: &str) {
        self.press(&[line, "Enter"]);
    }

    pub(crate) fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// Waits for a row that has all of `words`, and gives the screen.
    #[track_caller]
    pub(crate) fn until_row(&self, words: &[&str]) -> String {
        let has_it = |screen: &String| screen.lines().any(|row| words.iter().all(|word| row.contains(word)));
        until(&format!("a row with {words:?}"), || Some(self.screen()).filter(has_it))
    }

    #[track_caller]
    pub(crate) fn until_gone(&self, words: &str) {
        until(&format!("{words:?} to go"), || (!self.screen().contains(words)).then_some(()));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            #[expect(clippy::print_stderr)]
            {
                eprintln!("the screen was:\n{}", self.screen());
            }
        }
    }
}
