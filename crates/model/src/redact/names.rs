//! Which names announce a secret. Training has tokens and keys of its own, so the value has a say too.

/// Words that make a following `key` or `token` a credential.
const SERVICE_WORDS: &[&str] = &[
    "access",
    "account",
    "api",
    "app",
    "auth",
    "aws",
    "azure",
    "bearer",
    "bot",
    "client",
    "comet",
    "encryption",
    "gh",
    "github",
    "gitlab",
    "hf",
    "hub",
    "huggingface",
    "license",
    "openai",
    "private",
    "refresh",
    "secret",
    "session",
    "signing",
    "slack",
    "subscription",
    "wandb",
];
/// Words that make a following `token` part of a model's vocabulary.
const VOCABULARY: &[&str] = &[
    "answer",
    "assistant",
    "audio",
    "begin",
    "blank",
    "boi",
    "bos",
    "class",
    "cls",
    "concept",
    "control",
    "delimiter",
    "end",
    "eod",
    "eoi",
    "eol",
    "eos",
    "eot",
    "first",
    "identifier",
    "image",
    "img",
    "init",
    "initializer",
    "instance",
    "lang",
    "language",
    "last",
    "mask",
    "max",
    "min",
    "modifier",
    "new",
    "next",
    "null",
    "num",
    "oov",
    "pad",
    "padding",
    "per",
    "placeholder",
    "pool",
    "prefix",
    "prompt",
    "query",
    "response",
    "sep",
    "separator",
    "sos",
    "special",
    "start",
    "stop",
    "style",
    "suffix",
    "target",
    "task",
    "think",
    "trigger",
    "unk",
    "video",
    "vision",
    "word",
];
/// Words that make a following `key` or `pass` part of a training, also in the name of a variable.
const TRAINING: &[&str] = &[
    "backward", "cache", "config", "data", "dataset", "forward", "label", "metric", "model", "monitor", "sort", "task",
];
/// Words that begin the name of a switch, which may be followed by another argument and no value.
const SWITCH_PREFIXES: &[&str] = &["add", "ask", "disable", "enable", "no", "require", "skip", "use", "with"];
const SWITCH_VALUES: &[&str] = &["0", "1", "false", "no", "none", "null", "off", "on", "true", "yes"];
const FILE_ENDINGS: &[&str] = &[".env", ".json", ".key", ".p12", ".pem", ".py", ".toml", ".txt", ".yaml", ".yml"];

const MIN_TOKEN: usize = 6;
/// A number with this many digits is no count of tokens.
const MIN_DIGITS: usize = 12;
/// No word or count is this long.
const MIN_UNBROKEN: usize = 24;

/// Which values are secrets under some name, from the fewest to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SecretRule {
    /// Those that look random: `--sort_key`, `--eos_token`, `--token_type`.
    Random,
    /// Also those that are more than words, unless they are a setting of their own: `--use_auth_token`.
    Switch,
    /// Also those that are more than words: the variable `MY_KEY`, and a name in a sentence.
    NotWords,
    /// Also words: `--hf_token`, `--api_key`.
    Token,
    /// Also short ones and numbers: `--password`.
    Password,
}

impl SecretRule {
    /// For a flag, a setting like `wandb.api_key`, a parameter or a tag.
    pub(super) fn for_name(name: &str) -> Option<Self> {
        let words = words(name);
        let rule_at = |at: usize| Self::for_word(&words[at], at.checked_sub(1).map_or("", |before| &words[before]));
        let last = words.len().checked_sub(if name.to_lowercase().ends_with("access_key_id") { 2 } else { 1 })?;
        let is_switch = SWITCH_PREFIXES.contains(&words[0].as_str());
        let by_last_word = rule_at(last).map(|rule| if is_switch { rule.min(Self::Switch) } else { rule });
        by_last_word.or_else(|| (0..words.len()).find_map(rule_at).and(Some(Self::Random)))
    }

    /// A variable is far more often a credential than a flag of the same name is.
    pub(super) fn for_variable(name: &str) -> Option<Self> {
        let words = words(name);
        if words.array_windows().any(|[before, word]| TRAINING.contains(&before.as_str()) && word == "key") {
            return Self::for_name(name);
        }
        // As in `DB_PASSWORD_PROD` and `USE_AUTH_TOKEN`.
        let has_credential = words.iter().any(|word| word.contains("passw") || word == "secret")
            || words.ends_with(&["auth".into(), "token".into()]);
        Self::for_name(name).map(|rule| rule.max(if has_credential { Self::Token } else { Self::NotWords }))
    }

    fn for_word(word: &str, before: &str) -> Option<Self> {
        // As in `apikey` and `api_key`.
        let qualifier = |noun: &str| word.strip_suffix(noun).map(|own| if own.is_empty() { before } else { own });
        if ["password", "passwd", "passphrase", "authorization"].iter().any(|noun| word.ends_with(noun)) {
            Some(Self::Password)
        } else if ["secret", "credential", "credentials", "webhook"].iter().any(|noun| word.ends_with(noun)) {
            Some(Self::Token)
        } else if let Some(qualifier) = qualifier("token") {
            match qualifier {
                _ if VOCABULARY.contains(&qualifier) => Some(Self::Random),
                _ if qualifier.is_empty() || SERVICE_WORDS.contains(&qualifier) => Some(Self::Token),
                _ => Some(Self::NotWords),
            }
        } else if let Some(qualifier) = qualifier("key") {
            Some(if SERVICE_WORDS.contains(&qualifier) { Self::Token } else { Self::Random })
        } else if word.ends_with("auth")
            || (word == "pass" && !TRAINING.contains(&before))
            || (word == "pwd" && !before.is_empty())
        {
            Some(Self::NotWords)
        } else {
            ["secrets", "sig", "signature"].contains(&word).then_some(Self::Random)
        }
    }

    pub(super) fn is_secret(self, value: &str) -> bool {
        let is_switch = SWITCH_VALUES.iter().any(|switch| switch.eq_ignore_ascii_case(value));
        // A password may begin with a slash.
        let is_path = is_path(value) && (self != Self::Password || value.rfind('/') != Some(0));
        if value.is_empty() || is_switch || is_reference(value) || is_path {
            return false;
        }
        let is_special_token = value.starts_with(['<', '[']) && value.ends_with(['>', ']']);
        let is_number = value.parse::<f64>().is_ok() && (value.len() < MIN_DIGITS || value.contains('.'));
        let is_token = value.len() >= MIN_TOKEN && !is_special_token && !is_number;
        let is_words = value.chars().all(|c| c.is_alphabetic() || "_./ ".contains(c));
        match self {
            Self::Random => is_token && looks_random(value),
            Self::Switch => is_token && (looks_random(value) || !(is_words || value.contains(['=', '/']))),
            Self::NotWords => is_token && (!is_words || looks_random(value)),
            Self::Token => is_token,
            Self::Password => true,
        }
    }
}

/// Splits a name into lower-case words without digits, so that `hfToken2` and `--hf-token` give the same.
fn words(name: &str) -> Vec<String> {
    let mut words = Vec::<String>::new();
    let mut previous = ' ';
    for c in name.chars() {
        let goes_on = previous.is_ascii_alphabetic() && !(previous.is_ascii_lowercase() && c.is_ascii_uppercase());
        match words.last_mut() {
            _ if !c.is_ascii_alphabetic() => {}
            Some(word) if goes_on => word.push(c.to_ascii_lowercase()),
            _ => words.push(c.to_ascii_lowercase().into()),
        }
        previous = c;
    }
    words
}

/// Whether `value` changes between digits, small letters and capitals more often than names like `val_top1_acc` do.
pub(super) fn looks_random(value: &str) -> bool {
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let changes = |[a, b]: &&[u8; 2]| class(a) != class(b) && !(a.is_ascii_uppercase() && b.is_ascii_lowercase());
    let runs = || value.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    let changes = runs().flat_map(<[u8]>::array_windows).filter(changes).count();
    (changes >= 5 && changes * 5 >= value.len()) || runs().any(|run| run.len() >= MIN_UNBROKEN)
}

/// Whether a shell or Hydra takes the value from elsewhere.
fn is_reference(value: &str) -> bool {
    let is_variable = |name: &str| {
        name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
            || name.chars().all(|c| c.is_ascii_lowercase() || c == '_')
    };
    value.starts_with('`') || value.strip_prefix('$').is_some_and(|it| it.starts_with(['{', '(']) || is_variable(it))
}

fn is_path(value: &str) -> bool {
    // Base64 may begin with a slash.
    (value.starts_with('/') && (value.contains(['.', '-', '_']) || !looks_random(value)))
        || ["./", "../", "~/", "{{output_dir}}"].iter().any(|start| value.starts_with(start))
        || FILE_ENDINGS.iter().any(|ending| value.ends_with(ending))
}
