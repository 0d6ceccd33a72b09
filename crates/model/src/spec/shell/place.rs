//! What kind of place the end of a piece of a shell line is.
//!
//! This follows quotes and brackets, and is no parser. Safety does not rest on it: a value that could be code never
//! goes into the line, so a wrong answer here could at worst leave a variable's name in its stead.

/// Each step looks at all that is open.
const MAX_DEPTH: usize = 32;
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "ksh", "zsh"];
/// These read their arguments as a shell line once more.
const EVALUATORS: [&str; 5] = ["eval", "trap", "ssh", "su", "watch"];
const KEYWORDS: [&str; 12] = ["if", "then", "elif", "else", "while", "until", "do", "!", "{", "time", "exec", "sudo"];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// A variable is expanded here. With `is_simple`, nothing around gives a plain word another meaning.
    Open {
        is_simple: bool,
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
    has_word: bool,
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
    let Some(shell) = words.iter().rposition(|word| SHELLS.contains(&basename(word))) else { return false };
    let options = &words[shell + 1..];
    options.last().is_some_and(is_flag) && options.iter().all(|word| word.starts_with(['-', '+']) || word == "pipefail")
}

fn basename(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

impl Command {
    fn end_word(&mut self) {
        let word = std::mem::take(&mut self.word);
        if !std::mem::take(&mut self.has_word) {
            return;
        }
        match word.as_str() {
            "case" if self.words.is_empty() => self.cases += 1,
            "esac" if self.words.is_empty() => self.cases = self.cases.saturating_sub(1),
            _ if self.words.is_empty() && (KEYWORDS.contains(&word.as_str()) || word.contains('=')) => {}
            _ => self.words.push(word),
        }
    }

    fn end(&mut self) {
        self.end_word();
        self.words.clear();
    }

    fn is_one_of(&self, programs: &[&str]) -> bool {
        self.words.first().is_some_and(|word| programs.contains(&basename(word)))
    }
}

impl Place {
    pub(super) fn after(text: &str) -> Self {
        let mut scanner = Scanner { frames: vec![Frame::Commands(Command::default(), None)], ..Scanner::default() };
        let mut rest = text;
        while !rest.is_empty() {
            if scanner.frames.len() > MAX_DEPTH {
                return Self::Verbatim(None);
            }
            rest = &rest[scanner.step(rest, text[..text.len() - rest.len()].ends_with('\n'))..];
        }
        scanner.place()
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
            '<' if rest.starts_with("<<<") => return 3,
            '<' if rest.starts_with("<<") => {
                command.end_word();
                let feeds_shell = command.is_one_of(&SHELLS) || command.is_one_of(&EVALUATORS);
                let (document, length) = HereDocument::announced_by(rest, feeds_shell);
                self.pending.push(document);
                return length;
            }
            _ => {
                command.has_word = true;
                command.word.push(first);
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

    fn place(&self) -> Place {
        let mut place = None;
        let mut is_simple = true;
        for frame in self.frames.iter().rev() {
            match frame {
                Frame::Single(opener) => place = place.or(Some(Place::Quoted(opener))),
                Frame::Double | Frame::Comment => {}
                Frame::Expansion { has_doubt: true } => return Place::Verbatim(None),
                Frame::Expansion { has_doubt: false } => is_simple = false,
                Frame::Arithmetic => return Place::Arithmetic,
                Frame::Body(body) if body.is_quoted => return Place::Verbatim(Some(body.delimiter.clone())),
                Frame::Body(body) if body.feeds_shell => return Place::Code,
                Frame::Body(_) => return place.unwrap_or(Place::Open { is_simple: false }),
                Frame::Commands(command, _) if command.is_one_of(&EVALUATORS) || is_line_next(&command.words) => {
                    return Place::Code;
                }
                Frame::Commands(command, _) => {
                    is_simple &= !command.word.contains(['{', '[', '~']);
                    break;
                }
            }
        }
        place.unwrap_or(Place::Open { is_simple })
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
