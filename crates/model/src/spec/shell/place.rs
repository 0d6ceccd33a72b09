//! What kind of place the end of a piece of a shell line is.
//!
//! This follows quotes and brackets, and is no parser. Past anything intricate a value stays out of the line, so a wrong
//! answer here leaves a variable's name in its stead. It also tells where the line hands its text to another shell.

use super::SHELLS;

/// Each step looks at all that is open.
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
pub(super) enum Place {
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
struct Command {
    words: Vec<String>,
    /// The unquoted characters of the word that is being read.
    word: String,
    /// All of its characters.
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

enum Frame {
    /// With what ends it.
    Commands(Command, Option<char>),
    Single(&'static str),
    Double,
    /// `${…}`. In double quotes, shells differ on what a single quote means there.
    Expansion {
        has_doubt: bool,
    },
    Arithmetic,
    Comment,
    Body(HereDocument),
}

#[derive(Default)]
struct Scanner {
    frames: Vec<Frame>,
    /// Those whose bodies begin on the next line.
    pending: Vec<HereDocument>,
}

/// Whether the argument after these is a line for a shell, as after `bash -c`.
pub(in crate::spec) fn is_line_next(words: &[String]) -> bool {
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

impl Command {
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

    /// Whether its input is read as a shell line. With a script or a line as its argument, a shell passes it on.
    fn runs_its_input(&self) -> bool {
        let is_bare_shell = |(program, rest): (&String, &[String])| {
            is_shell(program) && (rest.iter().all(|word| word.starts_with('-')) || rest.iter().any(|word| word == "-s"))
        };
        self.is_one_of(&EVALUATORS)
            || self.is_one_of(&["sbatch"])
            || self.words.split_first().is_some_and(is_bare_shell)
    }

    fn runs_this_word(&self) -> bool {
        self.is_one_of(&EVALUATORS) || is_line_next(&self.words) || (self.has_here_string && self.runs_its_input())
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

impl Place {
    /// With `runs_text`, the whole line has some shell read a variable, a pipe or a file that it writes.
    pub(super) fn after(text: &str, runs_text: bool) -> Self {
        let mut scanner = Scanner { frames: vec![Frame::Commands(Command::default(), None)], ..Scanner::default() };
        let mut rest = text;
        while !rest.is_empty() {
            if scanner.frames.len() > MAX_DEPTH {
                return Self::Verbatim(None);
            }
            rest = &rest[scanner.step(rest, text[..text.len() - rest.len()].ends_with('\n'))..];
        }
        scanner.place(runs_text)
    }
}

impl Scanner {
    /// Takes the first token of `rest`, and gives its length.
    fn step(&mut self, rest: &str, is_new_line: bool) -> usize {
        let mut chars = rest.chars();
        let first = chars.next().unwrap_or_default();
        let (one, two) = (first.len_utf8(), first.len_utf8() + chars.next().map_or(0, char::len_utf8));
        let is_in_double = self
            .frames
            .iter()
            .rev()
            .take_while(|it| !matches!(it, Frame::Commands(..)))
            .any(|frame| matches!(frame, Frame::Double | Frame::Body(_)));
        self.note_quoted(first);
        let Some(frame) = self.frames.last_mut() else { return rest.len() };
        if let Frame::Commands(command, _) = frame {
            if first == '#' && !command.has_word {
                return self.open(Frame::Comment, one);
            }
            command.has_word |= "\\'\"$`".contains(first);
        }
        match (frame, first) {
            (Frame::Body(body), _) if is_new_line && let Some(length) = body.end_of(rest) => {
                self.frames.pop();
                self.begin_body();
                length
            }
            (Frame::Single("$'"), '\\') => two,
            (Frame::Single(_), '\'')
            | (Frame::Double, '"')
            | (Frame::Expansion { .. }, '}')
            | (Frame::Commands(_, Some('`')), '`')
            | (Frame::Arithmetic, ')') => self.close(one),
            (Frame::Comment, '\n') => self.close(0),
            (Frame::Single(_) | Frame::Comment | Frame::Body(HereDocument { is_quoted: true, .. }), _) => one,
            (_, '\\') => two,
            (_, '`') => self.open(Frame::Commands(Command::default(), Some('`')), one),
            (_, '$') if rest.starts_with("$((") => self.open(Frame::Arithmetic, 2),
            (_, '$') if rest.starts_with("$(") => self.open(Frame::Commands(Command::default(), Some(')')), 2),
            (_, '$') if rest.starts_with("${") => self.open(Frame::Expansion { has_doubt: false }, 2),
            (_, '$') if rest.starts_with("$$") => 2,
            (Frame::Double | Frame::Body(_), _) => one,
            (Frame::Expansion { has_doubt }, '\'') if is_in_double => {
                *has_doubt = true;
                one
            }
            (_, '$') if rest.starts_with("$'") && !is_in_double => self.open(Frame::Single("$'"), 2),
            (_, '\'') => self.open(Frame::Single("'"), one),
            (_, '"') => self.open(Frame::Double, one),
            (Frame::Arithmetic, '(') => self.open(Frame::Arithmetic, one),
            (Frame::Commands(..), _) => self.step_in_command(rest, first),
            _ => one,
        }
    }

    /// A program may be named in quotes, or by `${BASH}`.
    fn note_quoted(&mut self, first: char) {
        let is_quoted = matches!(self.frames.last(), Some(Frame::Single(_) | Frame::Double | Frame::Expansion { .. }));
        let mut commands = self.frames.iter_mut().rev().filter_map(|frame| match frame {
            Frame::Commands(command, _) => Some(command),
            _ => None,
        });
        if let Some(command) = commands.next().filter(|_| is_quoted && !"'\"}".contains(first)) {
            command.text.push(first);
        }
    }

    fn step_in_command(&mut self, rest: &str, first: char) -> usize {
        let Some(Frame::Commands(command, closer)) = self.frames.last_mut() else { return rest.len() };
        match first {
            ' ' | '\t' => command.end_word(),
            ';' | '&' | '|' => command.end(),
            '\n' => {
                command.end();
                self.begin_body();
            }
            '(' if rest.starts_with("((") => return self.open(Frame::Arithmetic, 1),
            '(' => return self.open(Frame::Commands(Command::default(), Some(')')), 1),
            ')' => {
                command.end();
                if command.cases == 0 && *closer == Some(')') {
                    self.frames.pop();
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

    fn open(&mut self, frame: Frame, length: usize) -> usize {
        self.frames.push(frame);
        length
    }

    fn close(&mut self, length: usize) -> usize {
        self.frames.pop();
        length
    }

    fn begin_body(&mut self) {
        if !self.pending.is_empty() {
            self.frames.push(Frame::Body(self.pending.remove(0)));
        }
    }

    fn place(&self, runs_text: bool) -> Place {
        match self.innermost_place() {
            Place::Open { .. } | Place::Quoted(_) if self.is_run_again(runs_text) => Place::Code,
            place => place,
        }
    }

    fn is_run_again(&self, runs_text: bool) -> bool {
        // What stands before a here-document's body is another command.
        let body = self.frames.iter().rposition(|frame| matches!(frame, Frame::Body(_))).unwrap_or(0);
        self.frames[body..].iter().any(|frame| match frame {
            Frame::Body(body) => body.feeds_shell || runs_text,
            Frame::Commands(command, _) => command.runs_this_word() || (runs_text && command.passes_this_word_on()),
            _ => false,
        })
    }

    fn innermost_place(&self) -> Place {
        let is_in_double_quotes = matches!(self.frames.last(), Some(Frame::Double));
        let mut is_simple = true;
        for frame in self.frames.iter().rev() {
            match frame {
                Frame::Single(_) | Frame::Double | Frame::Comment => {}
                Frame::Expansion { has_doubt: true } => return Place::Verbatim(None),
                Frame::Expansion { has_doubt: false } => is_simple = false,
                Frame::Arithmetic => return Place::Arithmetic,
                Frame::Body(body) if body.is_quoted => return Place::Verbatim(Some(body.delimiter.clone())),
                Frame::Body(_) => {
                    is_simple = false;
                    break;
                }
                Frame::Commands(command, _) => {
                    is_simple &= !command.word.contains(['{', '[', '~']);
                    break;
                }
            }
        }
        match self.frames.last() {
            Some(Frame::Single(opener)) => Place::Quoted(opener),
            _ => Place::Open { is_simple, is_in_double_quotes },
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
