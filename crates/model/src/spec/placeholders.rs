use std::collections::BTreeSet;
use std::path::Path;

use super::{Kind, Program, Spec, Table, shell};
use crate::job::Start;

const OUTPUT_DIR: &str = "output_dir";
const PORT: &str = "port";
const CHECKPOINT: &str = "checkpoint";

/// The values that an attempt gives to placeholders. With none, only a job's `params` are filled.
#[derive(Default)]
pub struct Placeholders(Table);

/// How a value has to be written in some text, to stay one value.
#[derive(Clone, Copy)]
enum Syntax {
    Plain,
    Shell,
    Glob,
}

impl Placeholders {
    pub(crate) const BUILT_IN: [&str; 3] = [OUTPUT_DIR, PORT, CHECKPOINT];

    /// `inputs` has the path of each.
    pub fn before_start(output_dir: &Path, inputs: &Table) -> Self {
        let mut values = inputs.clone();
        values.insert(OUTPUT_DIR.to_owned(), output_dir.to_string_lossy().into_owned());
        Self(values)
    }

    pub fn new(output_dir: &Path, start: &Start) -> Self {
        let Self(mut values) = Self::before_start(output_dir, &start.inputs);
        values.insert(PORT.to_owned(), start.port.to_string());
        values.extend(start.resumed_from.iter().map(|it| (CHECKPOINT.to_owned(), it.to_string_lossy().into_owned())));
        Self(values)
    }

    /// Whether `text` may change when its attempt starts.
    pub fn occur_in(text: &str) -> bool {
        names(text).next().is_some()
    }

    /// What in `text` differs from a placeholder only by case, spaces or punctuation, with that placeholder.
    pub fn near_misses(text: &str) -> impl Iterator<Item = (&str, &'static str)> {
        let letters = |text: &str| text.to_ascii_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let known = ["{{output_dir}}", "{{port}}"];
        text.match_indices("{{").filter_map(move |(at, _)| {
            let written = text[at..].split_inclusive("}}").next();
            let written = written.filter(|it| it.ends_with("}}") && !known.iter().any(|name| it.contains(name)))?;
            known.into_iter().find(|name| letters(name) == letters(written)).map(|name| (written, name))
        })
    }

    /// The names that it uses, and that nothing gives a value.
    pub fn unknown_in(spec: &Spec) -> impl Iterator<Item = String> {
        let first = spec.member(0);
        let is_known = move |name: &String| {
            Self::BUILT_IN.contains(&name.as_str()) || first.params.contains_key(name) || first.brings(name)
        };
        Self::used_in(spec).into_iter().filter(move |name| !is_known(name))
    }

    pub(super) fn is_name(name: &str) -> bool {
        let is_fit = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        (1..=64).contains(&name.len()) && name.chars().all(is_fit) && !name.starts_with('.')
    }

    /// The names in all that bears on what the job does.
    pub(super) fn used_in(spec: &Spec) -> BTreeSet<String> {
        Self::by_text(spec).into_iter().flat_map(|(_, names)| names).collect()
    }

    /// Of each such text, its length and its placeholders.
    pub(super) fn by_text(spec: &Spec) -> Vec<(usize, Vec<String>)> {
        texts(&mut spec.clone()).map(|(text, _)| (text.len(), names(text).map(str::to_owned).collect())).collect()
    }

    pub(super) fn fill_name(spec: &Spec) -> String {
        replace(&spec.name, Syntax::Plain, |name| spec.params.get(name))
    }

    /// Gives the spec as it is run: behind its launcher, and with a checkpoint also with each `resume_arg` appended.
    pub fn fill(&self, mut spec: Spec) -> Spec {
        if let (Some(launcher), Program::Command(argv)) = (spec.launcher, &mut spec.program) {
            *argv = launcher.command(argv, spec.gpus);
        }
        let params = apply_bools(&mut spec);
        let value_of = |name: &str| params.get(name).or_else(|| self.0.get(name));
        spec.name = Self::fill_name(&spec);
        for (text, syntax) in texts(&mut spec) {
            *text = replace(text, syntax, value_of);
        }
        let resume = &spec.resume_arg;
        match &mut spec.program {
            _ if !self.0.contains_key(CHECKPOINT) => {}
            Program::Command(argv) => argv.extend_from_slice(resume),
            Program::Shell(line) if line.contains("$@") => *line = format!("set -- {}; {line}", shell::join(resume)),
            Program::Shell(line) => *line = format!("{} {}", line.trim_end(), shell::join(resume)),
        }
        spec
    }
}

/// Takes out what each false `bool` stands for. Gives the values, with its `flag` for a true one.
fn apply_bools(spec: &mut Spec) -> Table {
    let mut values = spec.params.clone();
    for (name, param) in spec.types.clone().into_iter().filter(|(_, param)| param.kind == Kind::Bool) {
        let (Some(value), written) = (values.get_mut(&name), format!("{{{{{name}}}}}")) else { continue };
        if value == "true" {
            *value = param.flag.unwrap_or(value.clone());
            continue;
        }
        spec.resume_arg.retain(|argument| !argument.contains(&written));
        if let Program::Command(argv) = &mut spec.program {
            argv.retain(|argument| !argument.contains(&written));
        }
        texts(spec).filter(|_| param.flag.is_some()).for_each(|(text, _)| *text = text.replace(&written, ""));
    }
    values
}

/// All in which placeholders are filled, but the job's name.
fn texts(spec: &mut Spec) -> impl Iterator<Item = (&mut String, Syntax)> {
    let (words, line) = match &mut spec.program {
        Program::Command(argv) => (argv.as_mut_slice(), None),
        Program::Shell(line) => (Default::default(), Some(line)),
    };
    let plain = words.iter_mut().chain(&mut spec.cwd).chain(&mut spec.path).chain(spec.env.values_mut());
    let lines = line.into_iter().chain(&mut spec.setup).chain(&mut spec.wait_for);
    let globs = (spec.checkpoint.iter_mut().chain(&mut spec.expect).chain(&mut spec.artifact))
        .chain(&mut spec.metrics_from)
        .chain(spec.input.values_mut().map(|input| &mut input.glob));
    (plain.chain(&mut spec.resume_arg).map(|text| (text, Syntax::Plain)))
        .chain(lines.map(|line| (line, Syntax::Shell)))
        .chain(globs.map(|glob| (glob, Syntax::Glob)))
}

/// The name of the placeholder with which `text` begins.
fn leading_name(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("{{")?;
    let (name, after) = rest.split_at(rest.find(['{', '}'])?);
    (after.starts_with("}}") && Placeholders::is_name(name)).then_some(name)
}

pub(super) fn names(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('{').filter_map(|(at, _)| leading_name(&text[at..]))
}

/// One pass, so that a value is never searched for placeholders itself.
fn replace<'a>(mut rest: &str, syntax: Syntax, value_of: impl Fn(&str) -> Option<&'a String>) -> String {
    let mut done = String::new();
    while let Some(at) = rest.find("{{") {
        done.push_str(&rest[..at]);
        rest = &rest[at..];
        let known = leading_name(rest).and_then(|name| Some((name.len() + 4, value_of(name)?)));
        let (length, text) = known.map_or((1, "{".to_owned()), |(length, value)| match syntax {
            Syntax::Plain => (length, value.clone()),
            Syntax::Shell => (length, shell::quote_after(&done, value)),
            Syntax::Glob => (length, glob::Pattern::escape(value)),
        });
        done.push_str(&text);
        rest = &rest[length..];
    }
    done + rest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Draft;

    const AWKWARD: &str = "/a b/it's \"$(false)\" `false` \\ {{port}}";

    fn filled(draft: Draft) -> Vec<String> {
        Placeholders::new(Path::new(AWKWARD), &Start::new(crate::Timestamp(0), 20_001))
            .fill(draft.resolve().unwrap())
            .program
            .argv()
    }

    #[test]
    fn other_braces_stay_as_they_are() {
        let command = ["x", "{{{port}}}", "{{other}}", "{'a':{'n':{{port}}}}", "--to={{output_dir}}"].map(Into::into);
        let argv = filled(Draft { command: Some(command.into()), ..Draft::default() });
        assert_eq!(argv, ["x", "{20001}", "{{other}}", "{'a':{'n':20001}}", &format!("--to={AWKWARD}")]);
    }

    #[test]
    fn a_value_reaches_bash_whole_however_the_placeholder_is_quoted() {
        let lines = [
            "printf %s {{output_dir}}",
            "printf %s '{{output_dir}}'",
            r#"printf %s "{{output_dir}}""#,
            r#"printf %s "$(printf %s {{output_dir}})""#,
            r#"x="it's \""; y={{output_dir}}; printf %s "{{output_dir}}""#,
            "# don't\nprintf %s {{output_dir}}",
        ];
        for line in lines {
            let argv = filled(Draft { shell: Some(line.into()), ..Draft::default() });
            let output = std::process::Command::new(&argv[0]).args(&argv[1..]).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout), AWKWARD, "{line}");
        }
    }
}
