//! Filling in `{{name}}` placeholders, with each value quoted to suit the text that it goes into.

use std::collections::BTreeSet;
use std::path::Path;

use super::shell::{self, LineBuilder};
use super::{Distribution, FieldErrors, ParamType, Program, Spec, Table};
use crate::job::Start;
use crate::redact::HIDDEN;

const OUTPUT_DIR_PLACEHOLDER: &str = "output_dir";
const PORT: &str = "port";
const CHECKPOINT: &str = "checkpoint";
/// The length of the braces around a name.
const BRACES: usize = "{{}}".len();

/// The values that an attempt gives to placeholders. With none, only a job's `params` are filled.
#[derive(Default)]
pub struct Placeholders(Table);

/// How a value has to be written in some text, to stay one value.
#[derive(Clone, Copy)]
enum Quoting {
    Plain,
    /// A shell line, with the name of its key for errors.
    Shell(&'static str),
    Glob,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FillPurpose {
    Run,
    /// The marker for a hidden secret goes in as it is, also where a shell line could not take it.
    Show,
}

impl Placeholders {
    pub(crate) const BUILT_IN: [&str; 3] = [OUTPUT_DIR_PLACEHOLDER, PORT, CHECKPOINT];

    /// The values that are known before the start. `inputs` has the path of each input.
    pub fn before_start(output_dir: &Path, inputs: &Table) -> Self {
        let mut values = inputs.clone();
        values.insert(OUTPUT_DIR_PLACEHOLDER.to_owned(), output_dir.to_string_lossy().into_owned());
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

    /// Finds likely typos: what differs from a placeholder only by case, spaces or punctuation. Each comes with that
    /// placeholder.
    pub fn near_misses(text: &str) -> impl Iterator<Item = (&str, &'static str)> {
        let letters = |text: &str| text.to_ascii_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let known = ["{{output_dir}}", "{{port}}"];
        text.match_indices("{{").filter_map(move |(at, _)| {
            let written = text[at..].split_inclusive("}}").next();
            let written = written.filter(|it| it.ends_with("}}") && !known.iter().any(|name| it.contains(name)))?;
            known.into_iter().find(|name| letters(name) == letters(written)).map(|name| (written, name))
        })
    }

    /// The placeholders in `spec` that nothing gives a value.
    pub fn unknown_in(spec: &Spec) -> impl Iterator<Item = String> {
        let first = spec.member(0);
        let of_sources = spec.needed_source_params();
        let is_known = move |name: &String| {
            Self::BUILT_IN.contains(&name.as_str())
                || first.params.contains_key(name)
                || first.has_input_or_data_set(name)
                || of_sources.contains(name)
        };
        Self::used_in(spec).into_iter().filter(move |name| !is_known(name))
    }

    pub(super) fn is_name(name: &str) -> bool {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        (1..=64).contains(&name.len()) && name.chars().all(is_allowed) && !name.starts_with('.')
    }

    /// The placeholders in all texts that affect what the job does.
    pub(super) fn used_in(spec: &Spec) -> BTreeSet<String> {
        Self::lengths_and_names(spec).into_iter().flat_map(|(_, names)| names).collect()
    }

    /// The length and the placeholders of each text in which placeholders are filled.
    pub(super) fn lengths_and_names(spec: &Spec) -> Vec<(usize, Vec<String>)> {
        texts(&mut spec.clone()).map(|(text, _)| (text.len(), names(text).map(str::to_owned).collect())).collect()
    }

    pub(super) fn fill_name(spec: &Spec) -> String {
        replace(&spec.name, Quoting::Plain, FillPurpose::Show, |name| spec.params.get(name))
    }

    /// Gives the spec as it is run: behind its launcher, and with a checkpoint also with each `resume_arg` appended.
    pub fn fill(&self, spec: Spec) -> Spec {
        self.fill_for(FillPurpose::Run, spec)
    }

    /// As [`Self::fill`], for a spec whose secrets are hidden.
    pub fn show(&self, redacted: Spec) -> Spec {
        self.fill_for(FillPurpose::Show, redacted)
    }

    fn fill_for(&self, purpose: FillPurpose, mut spec: Spec) -> Spec {
        if let (Some(launcher), Program::Command(argv)) = (spec.launcher, &mut spec.program) {
            *argv = launcher.command(argv, spec.gpus);
        }
        let params = apply_bools(&mut spec);
        let value_of = |name: &str| params.get(name).or_else(|| self.0.get(name));
        spec.name = Self::fill_name(&spec);
        let takes_arguments = matches!(&spec.program, Program::Shell(line) if line.contains("$@"));
        for (text, quoting) in texts(&mut spec) {
            *text = replace(text, quoting, purpose, value_of);
        }
        let resume = &spec.resume_arg;
        match &mut spec.program {
            _ if resume.is_empty() || !self.0.contains_key(CHECKPOINT) => {}
            Program::Command(argv) => argv.extend_from_slice(resume),
            Program::Shell(line) if takes_arguments => *line = format!("set -- {}; {line}", shell::join(resume)),
            Program::Shell(line) => *line = format!("{} {}", line.trim_end(), shell::join(resume)),
        }
        spec
    }
}

/// Refuses the values that cannot stay text where a shell line has them.
pub(super) fn check_shell_lines(spec: &Spec, errors: &mut FieldErrors) {
    let mut first = spec.member(0);
    let params = first.params.clone();
    for (line, quoting) in texts(&mut first) {
        let Quoting::Shell(key) = quoting else { continue };
        let mut builder = LineBuilder::of(line);
        for (code, name) in pieces(line, |name| params.contains_key(name)) {
            builder.push_code(code);
            let Some(name) = name else { continue };
            let examples = spec.sweep.search.get(name).map(Distribution::examples).unwrap_or_default();
            let swept = spec.sweep.axes.get(name).into_iter().flatten().chain(&*examples);
            if let Err(problem) =
                builder.check_values(swept.map(String::as_str)).and_then(|()| builder.push_value(&params[name]))
            {
                errors.add(key, refusal(name, problem));
                break;
            }
        }
    }
}

fn refusal(name: &str, problem: &str) -> String {
    format!("{{{{{name}}}}} cannot stay text there with its value: {problem}")
}

/// Removes the arguments that use a false `bool`. Returns the parameters' values, with its `flag` for each true `bool`.
fn apply_bools(spec: &mut Spec) -> Table {
    let mut values = spec.params.clone();
    for (name, param) in spec.types.clone().into_iter().filter(|(_, param)| param.kind == ParamType::Bool) {
        let Some(value) = values.get_mut(&name) else { continue };
        let written = format!("{{{{{name}}}}}");
        if value == "true" {
            *value = param.flag.unwrap_or(value.clone());
            continue;
        }
        spec.resume_arg.retain(|argument| !argument.contains(&written));
        if let Program::Command(argv) = &mut spec.program {
            argv.retain(|argument| !argument.contains(&written));
        }
        if param.flag.is_some() {
            for (text, _) in texts(spec) {
                *text = text.replace(&written, "");
            }
        }
    }
    values
}

/// Every text of the spec in which placeholders are filled, except for the job's name.
fn texts(spec: &mut Spec) -> impl Iterator<Item = (&mut String, Quoting)> {
    let (words, line) = match &mut spec.program {
        Program::Command(argv) => (argv.as_mut_slice(), None),
        Program::Shell(line) => (Default::default(), Some(line)),
    };
    let inner_line = inner_shell_line(words);
    let mut texts = Vec::new();
    for (index, word) in words.iter_mut().enumerate() {
        texts.push((word, if inner_line == Some(index) { Quoting::Shell("command") } else { Quoting::Plain }));
    }
    let plain = spec.cwd.iter_mut().chain(&mut spec.path).chain(spec.env.values_mut()).chain(&mut spec.resume_arg);
    texts.extend(plain.map(|text| (text, Quoting::Plain)));
    for (line, key) in [(line, "shell"), (spec.setup.as_mut(), "setup"), (spec.wait_for.as_mut(), "wait_for")] {
        texts.extend(line.map(|line| (line, Quoting::Shell(key))));
    }
    for globs in [spec.checkpoint.as_mut_slice(), &mut spec.expect, &mut spec.artifact, &mut spec.metrics_from] {
        texts.extend(globs.iter_mut().map(|glob| (glob, Quoting::Glob)));
    }
    texts.extend(spec.input.values_mut().map(|input| (&mut input.glob, Quoting::Glob)));
    texts.extend(spec.sweep.each.values_mut().map(|each| (&mut each.glob, Quoting::Glob)));
    texts.into_iter()
}

/// The index of the argument that is a shell line with placeholders, as after `bash -c`. An argument that is only a
/// placeholder does not count: it is meant to be a whole line of the submitter's choice.
fn inner_shell_line(argv: &[String]) -> Option<usize> {
    (1..argv.len()).find(|&index| {
        let argument = &argv[index];
        let is_only_placeholder = leading_name(argument).is_some_and(|name| name.len() + BRACES == argument.len());
        argv[index - 1].starts_with('-')
            && Placeholders::occur_in(argument)
            && !is_only_placeholder
            && shell::is_shell_line_next(&argv[..index])
    })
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

/// Splits `text` into its literal parts, each with the name of the placeholder that follows it.
fn pieces(text: &str, has_value: impl Fn(&str) -> bool) -> Vec<(&str, Option<&str>)> {
    let mut pieces = Vec::new();
    let mut start = 0;
    for (at, _) in text.match_indices('{') {
        if let Some(name) = leading_name(&text[at..]).filter(|name| at >= start && has_value(name)) {
            pieces.push((&text[start..at], Some(name)));
            start = at + name.len() + BRACES;
        }
    }
    pieces.push((&text[start..], None));
    pieces
}

/// Fills `text` in one pass, so that a value is never searched for placeholders itself.
fn replace<'a>(
    text: &str,
    quoting: Quoting,
    purpose: FillPurpose,
    value_of: impl Fn(&str) -> Option<&'a String>,
) -> String {
    let pieces = pieces(text, |name| value_of(name).is_some());
    let value = |name: Option<&str>| name.and_then(&value_of).map_or("", String::as_str);
    match quoting {
        Quoting::Plain => pieces.into_iter().flat_map(|(own, name)| [own, value(name)]).collect(),
        Quoting::Glob => {
            pieces.into_iter().flat_map(|(own, name)| [own.to_owned(), glob::Pattern::escape(value(name))]).collect()
        }
        Quoting::Shell(_) => {
            let mut builder = LineBuilder::of(text);
            for (code, name) in pieces {
                builder.push_code(code);
                if purpose == FillPurpose::Show && value(name).contains(HIDDEN) {
                    builder.push_code(value(name));
                    continue;
                }
                // The submit has checked all values but the paths, which are known only now.
                if let Some((name, Err(problem))) = name.map(|own| (own, builder.push_value(value(name)))) {
                    let message = format!("trainyard: {}", refusal(name, problem));
                    return format!("echo {} >&2; exit 2; {text}", shell::quote(&message));
                }
            }
            builder.finish()
        }
    }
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
