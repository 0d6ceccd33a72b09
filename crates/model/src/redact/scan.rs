//! Finds the secrets that a text gives away: by the name before them, by their shape, or as the login of a URL.

use std::ops::Range;

use super::names::{SecretRule, looks_random};
use crate::spec::placeholder_names;

/// A secret in a text, or a placeholder where one may belong.
pub(super) struct SecretMatch {
    pub(super) range: Range<usize>,
    /// The rule that found it. That also applies to the values of the placeholders in it.
    pub(super) rule: SecretRule,
}

impl SecretMatch {
    fn shifted(self, offset: usize) -> Self {
        Self { range: self.range.start + offset..self.range.end + offset, ..self }
    }
}

pub(super) type SecretMatches = Vec<SecretMatch>;

/// How the tokens of well-known services begin, if letters and digits alone follow, and how many of those at least.
const PLAIN_SHAPES: &[(&str, usize)] = &[
    ("hf_", 20),
    ("api_org_", 20),
    ("ghp_", 20),
    ("gho_", 20),
    ("ghs_", 20),
    ("ghu_", 20),
    ("ghr_", 20),
    ("AKIA", 16),
    ("ASIA", 16),
    ("dapi", 32),
];
/// The same, if [`MIN_BODY`] random characters follow that may include `_`, `-` and `.`. `eyJ` begins a JWT.
const SHAPES: &[&str] = &[
    "sk-",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "xapp-",
    "AIza",
    "ya29.",
    "wandb_v1_",
    "nvapi-",
    "pypi-",
    "ty_",
    "eyJ",
];
const MIN_BODY: usize = 20;
/// Whoever has such an address can post to it.
const WEBHOOKS: &[&str] = &["hooks.slack.com/services/", "discord.com/api/webhooks/"];
/// The schemes of the header `Authorization`.
const SCHEMES: &[&str] = &["bearer ", "basic ", "token ", "apikey "];
/// A value is judged by its beginning, which keeps the scan linear.
const MAX_JUDGED_LENGTH: usize = 256;

/// Scans a command, where a value may be the argument after its name. Each argument may be a shell line too.
pub(super) fn in_arguments(argv: &[String]) -> Vec<SecretMatches> {
    let found_in = |(previous, argument): (&str, &String)| {
        let is_flag = previous.starts_with('-') && previous.chars().all(is_in_name);
        let takes_value = (is_flag || previous == "login") && !is_another_option(argument);
        let mut found = in_value(rule_before_space(previous).filter(|_| takes_value), argument);
        found.extend(password_of_user(previous, argument));
        // The value has no quotes around it, and may hold what would end a word in a shell line.
        let is_one_setting = argument.starts_with('-') || !argument.contains(char::is_whitespace);
        if let Some((name, value)) = argument.split_once('=').filter(|_| is_one_setting)
            && name.trim_start_matches('+').chars().all(is_in_name)
        {
            found.extend(whole(SecretRule::for_name(name), value).map(|it| it.shifted(name.len() + 1)));
        }
        found
    };
    [""].into_iter().chain(argv.iter().map(String::as_str)).zip(argv).map(found_in).collect()
}

/// Scans the value of a name to which `rule` applies.
pub(super) fn in_value(rule: Option<SecretRule>, value: &str) -> SecretMatches {
    let mut found = in_text(value);
    found.extend(whole(rule, value));
    found
}

pub(super) fn in_text(text: &str) -> SecretMatches {
    let mut found = named(text);
    found.extend(shaped(text));
    found.extend(text.match_indices("://").filter_map(|(at, mark)| login(text, at + mark.len())));
    found
}

fn whole(rule: Option<SecretRule>, value: &str) -> Option<SecretMatch> {
    let bare = value.trim().trim_matches(['"', '\'']);
    judge(rule?, bare, value.find(bare)?)
}

/// A match for `value`, which begins at `start`, if `rule` takes it for a secret or it is a placeholder.
fn judge(rule: SecretRule, value: &str, start: usize) -> Option<SecretMatch> {
    (rule.is_secret(value) || is_placeholder(value)).then(|| SecretMatch { range: start..start + value.len(), rule })
}

pub(super) fn is_placeholder(text: &str) -> bool {
    placeholder_names(text).next().is_some_and(|name| text.len() == name.len() + "{{}}".len())
}

/// Finds secrets that follow a name: `NAME=X`, `--name X`, `"name": "X"` and `Authorization: Bearer X`.
fn named(text: &str) -> SecretMatches {
    let mut found = SecretMatches::new();
    let mut at = 0;
    while let Some(start) = text[at..].find(is_in_name).map(|offset| at + offset) {
        let name = word(&text[start..], |c| !is_in_name(c));
        at = start + name.len();
        if let Some(secret) = secret_after(name, &text[at..]).map(|it| it.shifted(at)) {
            at = secret.range.end;
            found.push(secret);
        }
    }
    found
}

/// Finds a secret at the start of `rest`, which follows `name`.
fn secret_after(name: &str, rest: &str) -> Option<SecretMatch> {
    let is_blank = |c: char| c.is_whitespace() || c == '\\';
    let after_name = rest.trim_start_matches(['"', '\'', '\\']).trim_start_matches(' ');
    let (rule, mut value) = if let Some(value) = assigned_in_python(after_name) {
        (SecretRule::for_name(name)?, value)
    } else if let Some(value) = after_name.strip_prefix('=') {
        // In a shell line, `TOKEN= python` sets it to nothing.
        (SecretRule::for_name(name)?, if rest.starts_with(' ') { value.trim_start_matches(' ') } else { value })
    } else if let Some(value) = after_name.strip_prefix(':').filter(|value| !value.starts_with([':', '/'])) {
        let rule = SecretRule::for_name(name)?;
        let value = value.trim_start_matches(is_blank);
        let is_header = name.contains('-') || name.eq_ignore_ascii_case("authorization");
        // As in `invalid token: expired`.
        let may_be_sentence = !is_header && !value.starts_with(['"', '\'']);
        (if may_be_sentence { rule.min(SecretRule::NotWords) } else { rule }, value.trim_start_matches(['-', '?']))
    } else {
        let value = rest.trim_start_matches(is_blank);
        if value.len() == rest.len() || is_another_option(value) {
            return None;
        } else if let Some(password) = password_of_user(name, value) {
            return Some(password.shifted(rest.len() - value.len()));
        }
        (rule_before_space(name)?, value)
    };

    value = value.trim_start_matches('\\');
    let quote = value.chars().next().filter(|c| matches!(c, '"' | '\''));
    value = &value[quote.map_or(0, char::len_utf8)..];
    let has_scheme = |scheme: &&&str| value.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme));
    value = &value[SCHEMES.iter().find(has_scheme).map_or(0, |scheme| scheme.len())..];
    let extent = |text: &str| match quote {
        Some('\'') => length_past(text, r"'\''", |c| c == '\''),
        Some(quote) => word(text, |c| c == quote).trim_end_matches('\\').len(),
        None if text.starts_with("{{") => word(text, ends_word).len(),
        None => {
            before_next_setting(&text[..length_past(text, r"\ ", ends_word)]).trim_end_matches([',', '}', ']']).len()
        }
    };
    let start = rest.len() - value.len();
    judge(rule, &value[..extent(head(value))], start)?;
    Some(SecretMatch { range: start..start + extent(value), rule })
}

/// The text that follows the name in `environ["NAME"] = "X"` and `name: str = "X"`, from its quote on.
fn assigned_in_python(after_name: &str) -> Option<&str> {
    let after_target = after_name.strip_prefix(']').or_else(|| {
        let annotation = after_name.strip_prefix(": ")?;
        let hint = word(head(annotation), |c| !c.is_ascii_alphabetic() && !"[]| ".contains(c));
        // Base64 ends in a `=` with no space before it.
        hint.ends_with(' ').then(|| &annotation[hint.len()..])
    })?;
    let value = after_target.trim_start_matches(' ').strip_prefix('=')?.trim_start_matches(' ');
    value.starts_with(['"', '\'']).then_some(value)
}

/// The rule for a value that only a space sets apart from `name`.
fn rule_before_space(name: &str) -> Option<SecretRule> {
    match name {
        // As in `wandb login KEY`.
        "login" | "--relogin" => Some(SecretRule::Random),
        "Bearer" | "bearer" => Some(SecretRule::NotWords),
        _ if name.starts_with('-') => SecretRule::for_name(name),
        _ => None,
    }
}

/// Finds the password in `curl -u ada:PASSWORD`. A container's `-u 1000:1000` has none.
fn password_of_user(flag: &str, value: &str) -> Option<SecretMatch> {
    if !["-u", "--user"].contains(&flag) {
        return None;
    }
    let login = value.trim_start_matches(['"', '\'']);
    let (user, password) = word(head(login), ends_word).split_once(':')?;
    let start = value.len() - login.len() + user.len() + 1;
    judge(SecretRule::Token, password, start).filter(|_| !user.contains(['.', '/']))
}

/// Finds the tokens that are known by their prefix.
fn shaped(text: &str) -> SecretMatches {
    let mut found = SecretMatches::new();
    let mut previous = ' ';
    for (at, c) in text.char_indices() {
        let begins_word = c.is_ascii_alphabetic() && !previous.is_ascii_alphanumeric();
        if begins_word && found.last().is_none_or(|last| last.range.end <= at) {
            found.extend(
                token_length(&text[at..]).map(|length| SecretMatch { range: at..at + length, rule: SecretRule::Token }),
            );
        }
        previous = c;
    }
    found
}

fn token_length(text: &str) -> Option<usize> {
    let plain = PLAIN_SHAPES.iter().find_map(|&(prefix, min_length)| {
        let body = word(text.strip_prefix(prefix)?, |c| !c.is_ascii_alphanumeric());
        (body.len() >= min_length).then_some(prefix.len() + body.len())
    });
    let random = |prefix: &&str| {
        let rest = text.strip_prefix(prefix)?;
        let judged = word(head(rest), |c| !is_in_name(c));
        (judged.len() >= MIN_BODY && looks_random(judged)).then(|| word(text, |c| !is_in_name(c)).len())
    };
    let webhook = || WEBHOOKS.iter().any(|address| text.starts_with(address)).then(|| word(text, ends_word).len());
    plain.or_else(|| SHAPES.iter().find_map(random)).or_else(webhook)
}

/// The secret part of the login of a URL whose authority begins at `start`. A user name may be a token too.
fn login(text: &str, start: usize) -> Option<SecretMatch> {
    let authority = word(&text[start..], |c| c.is_whitespace() || "/\"'".contains(c));
    // What follows the colon is no port, so it is a password with a slash in it.
    let is_cut = !authority.contains(['@', '[', '{', '$'])
        && authority.split_once(':').is_some_and(|(_, port)| !port.bytes().all(|byte| byte.is_ascii_digit()));
    let authority = if is_cut { word(head(&text[start..]), ends_word) } else { authority };
    let (login, _) = authority.rsplit_once('@')?;
    match login.split_once(':') {
        Some((user, password)) if !looks_random(user) => judge(SecretRule::Password, password, start + user.len() + 1),
        Some(_) => judge(SecretRule::Password, login, start),
        // Over SSH or to a database, a name alone is only a name.
        None if text[..start].ends_with("http://") || text[..start].ends_with("https://") => {
            judge(SecretRule::NotWords, login, start)
        }
        None => None,
    }
}

fn is_another_option(text: &str) -> bool {
    text.starts_with("--") || (text.starts_with('-') && !looks_random(word(head(text), ends_word)))
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || "\"'\\;&|<>()".contains(c)
}

fn word(text: &str, ends: impl Fn(char) -> bool) -> &str {
    &text[..text.find(ends).unwrap_or(text.len())]
}

/// Cuts a value before the next setting, as in `token=X,dtype=float` and `{api_key:X,project:a}`.
fn before_next_setting(value: &str) -> &str {
    let begins_setting = |&at: &usize| {
        let name = word(&value[at + 1..], |c| !is_in_name(c));
        !name.is_empty() && value[at + 1 + name.len()..].starts_with(['=', ':'])
    };
    &value[..value.match_indices(',').map(|(at, _)| at).find(begins_setting).unwrap_or(value.len())]
}

/// The length of a word that goes on after each `escape`.
fn length_past(text: &str, escape: &str, ends: impl Fn(char) -> bool) -> usize {
    let mut length = word(text, &ends).len();
    while text[length..].starts_with(escape) {
        length += escape.len();
        length += word(&text[length..], &ends).len();
    }
    length
}

fn head(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_JUDGED_LENGTH)]
}
