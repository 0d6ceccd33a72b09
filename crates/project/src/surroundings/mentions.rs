//! Finding the words in a command or a source file that may be paths, and guessing whether each is read or written.

use std::collections::BTreeSet;
use std::path::Path;

use trainyard_model::spec::{Program, Spec};

/// A longer line or word is not searched.
const MAX_MENTION_LENGTH: usize = 500;
/// One of these words before a path means that it is written, as in `torch.save(model, "a.pt")` or `--output_dir runs`.
const WRITING_WORDS: [&str; 17] = [
    "save", "savez", "savefig", "savetxt", "dump", "write", "imwrite", "out", "outdir", "output", "log", "logdir",
    "logging", "mkdir", "makedirs", "rm", "tee",
];
const READING_WORDS: [&str; 7] = ["load", "read", "input", "resume", "pretrained", "init", "from"];
const WRITING_COMMANDS: [&str; 3] = ["mkdir", "rm", "tee"];
const WRITING_MODES: [&str; 6] = ["w", "wb", "w+", "a", "ab", "x"];
/// These libraries look for files that the code never names.
const IMPLIED_FILES: [(&str, &[&str]); 5] = [
    ("dotenv", &[".env"]),
    ("decouple", &[".env"]),
    ("rootutils", &[".env", ".project-root"]),
    ("pyrootutils", &[".env", ".project-root"]),
    ("pyprojroot", &[".here"]),
];
/// A line with one of these builds a path that starts above its file's folder.
const PARENT_FOLDER_SIGNS: [&str; 7] =
    ["\"..\"", "'..'", ".parent.parent", ".parents[", ".parent/", ".parent /", "pardir"];

#[derive(Default)]
pub(super) struct Mentions {
    pub(super) read: BTreeSet<String>,
    pub(super) written: BTreeSet<String>,
    /// The names in Python's import statements.
    pub(super) imported: BTreeSet<String>,
    /// The strings on lines that build a path from a parent folder.
    pub(super) joined_to_parent: BTreeSet<String>,
}

impl Mentions {
    pub(super) fn add_command(&mut self, spec: &Spec) {
        for line in spec.setup.iter().chain(&spec.wait_for) {
            self.add_shell_text(line);
        }
        match &spec.program {
            Program::Command(argv) => {
                self.add_words(argv.iter().map(String::as_str));
                // An argument with spaces may be one path, or a line for a shell.
                for argument in argv.iter().filter(|argument| argument.contains(' ')) {
                    self.add_plain_line(argument);
                }
            }
            Program::Shell(text) => self.add_shell_text(text),
        }
        self.add_words(spec.path.iter().map(String::as_str));
        for (name, value) in &spec.env {
            for path in value.split(':') {
                self.add(path, is_writing(name));
            }
        }
        for glob in spec.checkpoint.iter().chain(&spec.expect).chain(&spec.artifact).chain(&spec.metrics_from) {
            self.add(glob, true);
        }
    }

    pub(super) fn add_file(&mut self, path: &Path, text: &str) {
        let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
        let has_bare_paths =
            ["sh", "bash", "slurm", "sbatch", "yaml", "yml", "ini", "cfg", "args"].contains(&extension);
        for line in text.lines().map(str::trim).filter(|line| !line.starts_with('#') && line.len() < MAX_MENTION_LENGTH)
        {
            if has_bare_paths {
                self.add_plain_line(line);
                continue;
            }
            for statement in line.split(';').map(str::trim) {
                if statement.starts_with("import ") || statement.starts_with("from ") {
                    self.add_imports(statement);
                }
            }
            if line.contains(['"', '\'']) {
                self.add_quoted(line);
            }
        }
    }

    fn add_shell_text(&mut self, text: &str) {
        for line in text.lines() {
            self.add_plain_line(line);
        }
    }

    /// Reads a line of a shell script or a config, in which paths need no quotes.
    fn add_plain_line(&mut self, line: &str) {
        let line = line.replace('>', " --write ").replace("}/../", " ../").replace("${", "$").replace('}', "");
        self.add_words(line.split(|c: char| c.is_whitespace() || "'\";|&()<[]".contains(c)));
    }

    /// The flag or key before each word tells whether it is written.
    fn add_words<'a>(&mut self, words: impl Iterator<Item = &'a str>) {
        let mut before = "";
        for word in words.filter(|word| !word.is_empty()) {
            let (key, value) = word.rsplit_once('=').unwrap_or((before, word));
            let is_key = !word.contains('=') && (word.starts_with('-') || word.ends_with(':'));
            if !is_key && !value.contains("://") {
                for path in value.trim_start_matches('@').split([',', ':', '[', ']']) {
                    self.add(path, is_writing(key));
                }
            }
            // A flag applies to the next word, and a command such as `mkdir` to all of its arguments.
            if !is_key && !WRITING_COMMANDS.contains(&word) {
                before = "";
            } else if !WRITING_COMMANDS.contains(&before) {
                before = word;
            }
        }
    }

    fn add_imports(&mut self, line: &str) {
        for name in line.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|name| !name.is_empty()) {
            self.imported.insert(name.to_owned());
            let implied = IMPLIED_FILES.iter().filter(|(library, _)| *library == name).flat_map(|(_, files)| *files);
            self.read.extend(implied.map(|&file| file.to_owned()));
        }
    }

    /// Reads a line of source, in which paths are string literals.
    fn add_quoted(&mut self, line: &str) {
        let parts: Vec<_> = line.split(['"', '\'']).collect();
        let has_writing_mode = line.contains("open(") && parts.iter().any(|part| WRITING_MODES.contains(part));
        let starts_above = PARENT_FOLDER_SIGNS.iter().any(|sign| line.contains(sign));
        let mut before = String::new();
        for pair in parts.chunks(2) {
            before.push_str(pair[0]);
            let Some(&text) = pair.get(1) else { break };
            if text.starts_with("--") {
                before.push_str(text);
            } else {
                self.add(text, has_writing_mode || is_writing(&before));
                if starts_above {
                    self.joined_to_parent.insert(text.to_owned());
                }
            }
        }
    }

    fn add(&mut self, path: &str, is_written: bool) {
        // A variable before a step up, as in `${root}/../data`, most often stands for the project's folder.
        let path = match path.split_once("/../") {
            Some((start, _)) if start.contains(['$', '}']) => &path[start.len() + 1..],
            _ => path,
        };
        let path = path.trim_start_matches("$PWD/").trim_start_matches("./");
        if !path.is_empty() && path.len() < MAX_MENTION_LENGTH {
            let set = if is_written { &mut self.written } else { &mut self.read };
            set.insert(path.to_owned());
        }
    }
}

/// Whether the text before a path suggests that the path is written.
fn is_writing(context: &str) -> bool {
    let context = context.to_lowercase();
    let words: Vec<_> = context.split(|c: char| !c.is_alphabetic()).collect();
    let has = |list: &[&str]| words.iter().any(|word| list.contains(word));
    // This matches `to_csv`, but not `path_to_data`.
    let is_export =
        words.array_windows().any(|[to, format]| *to == "to" && ["csv", "json", "parquet", "pickle"].contains(format));
    let is_checkpoint_folder = has(&["checkpoint", "ckpt"]) && has(&["dir", "dirpath"]);
    (has(&WRITING_WORDS) || is_export || is_checkpoint_folder || context == "-o") && !has(&READING_WORDS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_file_reads_is_told_from_what_it_writes() {
        let mut found = Mentions::default();
        let script = "from dotenv import load_dotenv\nout = load('a')\ntorch.save(m, \"b\")\nopen('c', 'w')\n# 'd'\n\
                      add_argument('--output_dir', default='e')\npath_to_data = './f'\ntable.to_csv('g')";
        found.add_file("t.py".as_ref(), script);
        found.add_file("t.yaml".as_ref(), "data: h\nlog_dir: i");
        found.add_file("t.sh".as_ref(), "mkdir -p j\nk --in=l >m");
        let join_lexically = |set: &BTreeSet<String>| set.iter().cloned().collect::<Vec<_>>().join(" ");
        assert_eq!(join_lexically(&found.read), ".env a f h k l mkdir");
        assert_eq!(join_lexically(&found.written), "b c e g i j m w");
    }

    #[test]
    fn a_path_above_the_tree_is_found_behind_a_variable() {
        let mut found = Mentions::default();
        found.add_file("t.yaml".as_ref(), "a: ${root}/../a\nb: ${hydra:runtime.cwd}/../b");
        found.add_file("t.sh".as_ref(), "cat $ROOT/../c");
        found.add_file("t.py".as_ref(), "import sys; sys.path.append('../d')\nf'{root}/../e'\nroot.parent / 'f'");
        assert!(["../a", "../b", "../c", "../d", "../e"].iter().all(|path| found.read.contains(*path)));
        assert!(found.joined_to_parent.contains("f"));
    }
}
