//! Finds the quoting context at the end of a partial shell line.
//!
//! This follows quotes and brackets, and is no parser. Past anything complex a value stays out of the line, so a wrong
//! answer here leaves a variable's name in its place. It also tells where the line hands its text to another shell.

use super::SHELLS;

/// The deepest nesting that is followed. Each step looks at the whole stack, so this bounds the cost.
const MAX_DEPTH: usize = 32;
/// These read their arguments as a shell line once more.
const EVALUATORS: [&str; 6] = ["eval", "trap", "ssh", "su", "watch", "parallel"];
/// These give the argument after their `-c` to a shell.
const SHELL_CALLERS: [&str; 5] = ["flock", "su", "runuser", "script", "sg"];
/// What may stand before the program of a command.
const PREFIXES: [&str; 17] = [
    "if", "then", "elif", "else", "while", "until", "do", "!", "{", "time", "exec", "sudo", "timeout", "env", "nice",
    "nohup", "command",
];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum ShellContext {
    /// A variable is expanded here. With `is_simple`, nothing around gives a plain word another meaning.
    Open {
        is_simple: bool,
        is_in_double_quotes: bool,
    },
    /// Between single quotes that were opened by this.
    Quoted(&'static str),
    /// No variable is expanded here. With the delimiter, in a here-document.
    Verbatim(Option<String>),
    Arithmetic,
    /// The text here is run by another shell.
    Code,
}

#[derive(Default)]
struct SimpleCommand {
    words: Vec<String>,
    /// The unquoted characters of the word that is being read.
    word: String,
    /// All characters of that word, the quoted ones too.
    text: String,
    has_word: bool,
    has_here_string: bool,
    /// How many `case` are open, in which a `)` closes nothing.
    cases: usize,
}

#[derive(Clone)]
struct HereDocument {
    delimiter: String,
    is_quoted: bool,
    feeds_shell: bool,
}

enum Nesting {
    /// A list of commands, with the character that closes it.
    Commands(SimpleCommand, Option<char>),
    Single(&'static str),
    Double,
    /// `${…}`. In double quotes, shells differ on what a single quote means there.
    Expansion {
        is_ambiguous: bool,
    },
    Arithmetic,
    Comment,
    Body(HereDocument),
}

#[derive(Default)]
struct ShellScanner {
    stack: Vec<Nesting>,
    /// The here-documents whose bodies begin on the next line.
    pending: Vec<HereDocument>,
}

/// Whether the argument after these is a line for a shell, as after `bash -c`.
pub(in crate::spec) fn is_shell_line_next(words: &[String]) -> bool {
    let is_flag = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let calls_shell = words.iter().any(|word| SHELL_CALLERS.contains(&basename(word)));
    if calls_shell && words.last().is_some_and(|last| is_flag(last) || last == "--command") {
        return true;
    }
    let Some(shell) = words.iter().rposition(|word| is_shell(word)) else { return false };
    // `-o` and `-O` take a word.
    let is_option = |[before, word]: &[String; 2]| {
        word.starts_with(['-', '+']) || (before.starts_with(['-', '+']) && before.ends_with(['o', 'O']))
    };
    words[shell..].array_windows().all(is_option) && words[shell..].iter().any(is_flag)
}

fn is_shell(word: &str) -> bool {
    SHELLS.contains(&basename(word)) || ["BASH", "SHELL"].contains(&word.trim_start_matches('$'))
}

fn basename(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

impl SimpleCommand {
    fn end_word(&mut self) {
        let word = std::mem::take(&mut self.word);
        let text = std::mem::take(&mut self.text);
        if !std::mem::take(&mut self.has_word) {
            return;
        }
        match word.as_str() {
            "case" if self.words.is_empty() => self.cases += 1,
            "esac" if self.words.is_empty() => self.cases = self.cases.saturating_sub(1),
            _ if self.words.is_empty() && (PREFIXES.contains(&word.as_str()) || word.contains('=')) => {}
            // The options and the number of a prefix such as `timeout`.
            _ if self.words.is_empty() && word.starts_with(|c: char| c == '-' || c.is_ascii_digit()) => {}
            _ => self.words.push(text),
        }
    }

    fn end(&mut self) {
        self.end_word();
        self.words.clear();
        self.has_here_string = false;
    }

    /// Whether the command reads its input as a shell line. A shell that has a script or a line as its argument does
    /// not.
    fn runs_its_input(&self) -> bool {
        let is_bare_shell = |(program, rest): (&String, &[String])| {
            is_shell(program) && (rest.iter().all(|word| word.starts_with('-')) || rest.iter().any(|word| word == "-s"))
        };
        self.is_one_of(&EVALUATORS)
            || self.is_one_of(&["sbatch"])
            || self.words.split_first().is_some_and(is_bare_shell)
    }

    fn runs_this_word(&self) -> bool {
        self.is_one_of(&EVALUATORS)
            || is_shell_line_next(&self.words)
            || (self.has_here_string && self.runs_its_input())
    }

    /// Whether this word goes into a variable, a pipe or a file.
    fn passes_this_word_on(&self) -> bool {
        let is_assigned = self.words.is_empty() || self.is_one_of(&["export", "local", "declare", "readonly"]);
        is_assigned || self.has_here_string || self.is_one_of(&["echo", "printf"])
    }

    fn is_one_of(&self, programs: &[&str]) -> bool {
        self.words.first().is_some_and(|word| programs.contains(&basename(word)))
    }
}

impl ShellContext {
    /// With `runs_text`, the whole line has some shell read a variable, a pipe or a file that it writes.
    pub(super) fn after(text: &str, runs_text: bool) -> Self {
        let mut scanner =
            ShellScanner { stack: vec![Nesting::Commands(SimpleCommand::default(), None)], ..ShellScanner::default() };
        let mut rest = text;
        while !rest.is_empty() {
            if scanner.stack.len() > MAX_DEPTH {
                return Self::Verbatim(None);
            }
            rest = &rest[scanner.step(rest, text[..text.len() - rest.len()].ends_with('\n'))..];
        }
        scanner.context(runs_text)
    }
}

impl ShellScanner {
    /// Takes the first token of `rest`, and gives its length.
    fn step(&mut self, rest: &str, is_new_line: bool) -> usize {
        let mut chars = rest.chars();
        let first = chars.next().unwrap_or_default();
        let one = first.len_utf8();
        let two = first.len_utf8() + chars.next().map_or(0, char::len_utf8);
        let is_in_double = self
            .stack
            .iter()
            .rev()
            .take_while(|it| !matches!(it, Nesting::Commands(..)))
            .any(|nesting| matches!(nesting, Nesting::Double | Nesting::Body(_)));
        self.note_quoted(first);
        let Some(nesting) = self.stack.last_mut() else { return rest.len() };
        if let Nesting::Commands(command, _) = nesting {
            if first == '#' && !command.has_word {
                return self.open(Nesting::Comment, one);
            }
            command.has_word |= "\\'\"$`".contains(first);
        }
        match (nesting, first) {
            (Nesting::Body(body), _) if is_new_line && let Some(length) = body.end_of(rest) => {
                self.stack.pop();
                self.begin_body();
                length
            }
            (Nesting::Single("$'"), '\\') => two,
            (Nesting::Single(_), '\'')
            | (Nesting::Double, '"')
            | (Nesting::Expansion { .. }, '}')
            | (Nesting::Commands(_, Some('`')), '`')
            | (Nesting::Arithmetic, ')') => self.close(one),
            (Nesting::Comment, '\n') => self.close(0),
            (Nesting::Single(_) | Nesting::Comment | Nesting::Body(HereDocument { is_quoted: true, .. }), _) => one,
            (_, '\\') => two,
            (_, '`') => self.open(Nesting::Commands(SimpleCommand::default(), Some('`')), one),
            (_, '$') if rest.starts_with("$((") => self.open(Nesting::Arithmetic, 2),
            (_, '$') if rest.starts_with("$(") => self.open(Nesting::Commands(SimpleCommand::default(), Some(')')), 2),
            (_, '$') if rest.starts_with("${") => self.open(Nesting::Expansion { is_ambiguous: false }, 2),
            (_, '$') if rest.starts_with("$$") => 2,
            (Nesting::Double | Nesting::Body(_), _) => one,
            (Nesting::Expansion { is_ambiguous }, '\'') if is_in_double => {
                *is_ambiguous = true;
                one
            }
            (_, '$') if rest.starts_with("$'") && !is_in_double => self.open(Nesting::Single("$'"), 2),
            (_, '\'') => self.open(Nesting::Single("'"), one),
            (_, '"') => self.open(Nesting::Double, one),
            (Nesting::Arithmetic, '(') => self.open(Nesting::Arithmetic, one),
            (Nesting::Commands(..), _) => self.step_in_command(rest, first),
            _ => one,
        }
    }

    /// A program may be named in quotes, or by `${BASH}`.
    fn note_quoted(&mut self, first: char) {
        let is_quoted =
            matches!(self.stack.last(), Some(Nesting::Single(_) | Nesting::Double | Nesting::Expansion { .. }));
        let mut commands = self.stack.iter_mut().rev().filter_map(|nesting| match nesting {
            Nesting::Commands(command, _) => Some(command),
            _ => None,
        });
        if let Some(command) = commands.next().filter(|_| is_quoted && !"'\"}".contains(first)) {
            command.text.push(first);
        }
    }

    fn step_in_command(&mut self, rest: &str, first: char) -> usize {
        let Some(Nesting::Commands(command, closer)) = self.stack.last_mut() else { return rest.len() };
        match first {
            ' ' | '\t' => command.end_word(),
            ';' | '&' | '|' => command.end(),
            '\n' => {
                command.end();
                self.begin_body();
            }
            '(' if rest.starts_with("((") => return self.open(Nesting::Arithmetic, 1),
            '(' => return self.open(Nesting::Commands(SimpleCommand::default(), Some(')')), 1),
            ')' => {
                command.end();
                if command.cases == 0 && *closer == Some(')') {
                    self.stack.pop();
                }
            }
            '<' if rest.starts_with("<<<") => {
                command.end_word();
                command.has_here_string = true;
                return 3;
            }
            '<' if rest.starts_with("<<") => {
                command.end_word();
                let (document, length) = HereDocument::announced_by(rest, command.runs_its_input());
                self.pending.push(document);
                return length;
            }
            _ => {
                command.has_word = true;
                command.word.push(first);
                command.text.push(first);
            }
        }
        first.len_utf8()
    }

    fn open(&mut self, nesting: Nesting, length: usize) -> usize {
        self.stack.push(nesting);
        length
    }

    fn close(&mut self, length: usize) -> usize {
        self.stack.pop();
        length
    }

    fn begin_body(&mut self) {
        if !self.pending.is_empty() {
            self.stack.push(Nesting::Body(self.pending.remove(0)));
        }
    }

    fn context(&self, runs_text: bool) -> ShellContext {
        match self.innermost_context() {
            ShellContext::Open { .. } | ShellContext::Quoted(_) if self.is_run_again(runs_text) => ShellContext::Code,
            context => context,
        }
    }

    fn is_run_again(&self, runs_text: bool) -> bool {
        // What stands before a here-document's body is another command.
        let body = self.stack.iter().rposition(|nesting| matches!(nesting, Nesting::Body(_))).unwrap_or(0);
        self.stack[body..].iter().any(|nesting| match nesting {
            Nesting::Body(body) => body.feeds_shell || runs_text,
            Nesting::Commands(command, _) => command.runs_this_word() || (runs_text && command.passes_this_word_on()),
            _ => false,
        })
    }

    fn innermost_context(&self) -> ShellContext {
        let is_in_double_quotes = matches!(self.stack.last(), Some(Nesting::Double));
        let mut is_simple = true;
        for nesting in self.stack.iter().rev() {
            match nesting {
                Nesting::Single(_) | Nesting::Double | Nesting::Comment => {}
                Nesting::Expansion { is_ambiguous: true } => return ShellContext::Verbatim(None),
                Nesting::Expansion { is_ambiguous: false } => is_simple = false,
                Nesting::Arithmetic => return ShellContext::Arithmetic,
                Nesting::Body(body) if body.is_quoted => return ShellContext::Verbatim(Some(body.delimiter.clone())),
                Nesting::Body(_) => {
                    is_simple = false;
                    break;
                }
                Nesting::Commands(command, _) => {
                    is_simple &= !command.word.contains(['{', '[', '~']);
                    break;
                }
            }
        }
        match self.stack.last() {
            Some(Nesting::Single(opener)) => ShellContext::Quoted(opener),
            _ => ShellContext::Open { is_simple, is_in_double_quotes },
        }
    }
}

impl HereDocument {
    /// `text` begins with `<<`. Also gives the length up to the end of the delimiter.
    fn announced_by(text: &str, feeds_shell: bool) -> (Self, usize) {
        let rest = text[2..].trim_start_matches('-').trim_start_matches([' ', '\t']);
        let quote = rest.chars().next().filter(|first| "'\"".contains(*first));
        let end = match quote {
            Some(quote) => rest[1..].find(quote).map(|at| at + 2),
            None => rest.find(|c: char| c.is_whitespace() || ";&|<>()".contains(c)),
        };
        let word = &rest[..end.unwrap_or(rest.len())];
        let delimiter = word.replace(['\'', '"', '\\'], "");
        (Self { is_quoted: delimiter != word, delimiter, feeds_shell }, text.len() - rest.len() + word.len())
    }

    /// The length of the line with which `rest` begins, if that ends the body.
    fn end_of(&self, rest: &str) -> Option<usize> {
        let (line, _) = rest.split_once('\n')?;
        (line.trim_start_matches('\t') == self.delimiter).then_some(line.len() + 1)
    }
}
