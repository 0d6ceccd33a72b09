use std::path::Path;

use super::{Program, Spec, shell};

/// The values of the placeholders for one attempt.
pub struct Placeholders {
    values: Vec<(&'static str, String)>,
    resumes: bool,
}

impl Placeholders {
    const OUTPUT_DIR: &str = "{{output_dir}}";
    const PORT: &str = "{{port}}";
    pub(super) const CHECKPOINT: &str = "{{checkpoint}}";

    pub fn new(output_dir: &Path, port: u16, checkpoint: Option<&Path>) -> Self {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let mut values = vec![(Self::OUTPUT_DIR, text(output_dir)), (Self::PORT, port.to_string())];
        values.extend(checkpoint.map(|path| (Self::CHECKPOINT, text(path))));
        Self { values, resumes: checkpoint.is_some() }
    }

    /// Whether `text` will change when its attempt starts.
    pub fn occur_in(text: &str) -> bool {
        text.contains(Self::OUTPUT_DIR) || text.contains(Self::PORT)
    }

    /// What in `text` differs from a placeholder only by case, spaces or punctuation, with that placeholder.
    pub fn near_misses(text: &str) -> impl Iterator<Item = (&str, &'static str)> {
        let letters = |text: &str| text.to_ascii_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        text.match_indices("{{").filter_map(move |(at, _)| {
            let written =
                text[at..].split_inclusive("}}").next().filter(|it| it.ends_with("}}") && !Self::occur_in(it))?;
            [Self::OUTPUT_DIR, Self::PORT]
                .into_iter()
                .find(|name| letters(name) == letters(written))
                .map(|name| (written, name))
        })
    }

    /// With a checkpoint, also appends each `resume_arg`.
    pub fn fill(&self, mut spec: Spec) -> Spec {
        let (words, line) = match &mut spec.program {
            Program::Command(argv) => (argv.as_mut_slice(), None),
            Program::Shell(line) => (Default::default(), Some(line)),
        };
        for text in words.iter_mut().chain(&mut spec.cwd).chain(&mut spec.path).chain(spec.env.values_mut()) {
            *text = self.replace(text, |_, value| value.to_owned());
        }
        for line in line.into_iter().chain(&mut spec.setup) {
            *line = self.replace(line, shell::quote_after);
        }
        let globs =
            spec.checkpoint.iter_mut().chain(&mut spec.expect).chain(&mut spec.artifact).chain(&mut spec.metrics_from);
        for glob in globs {
            *glob = self.replace(glob, |_, value| glob::Pattern::escape(value));
        }
        let resume: Vec<_> =
            spec.resume_arg.iter().map(|argument| self.replace(argument, |_, value| value.to_owned())).collect();
        match &mut spec.program {
            _ if !self.resumes => {}
            Program::Command(argv) => argv.extend(resume),
            Program::Shell(line) if line.contains("$@") => *line = format!("set -- {}; {line}", shell::join(&resume)),
            Program::Shell(line) => *line = format!("{} {}", line.trim_end(), shell::join(&resume)),
        }
        spec
    }

    /// One pass, so that a value is never searched for placeholders itself.
    fn replace(&self, mut rest: &str, write: impl Fn(&str, &str) -> String) -> String {
        let mut done = String::new();
        while let Some(at) = rest.find("{{") {
            done.push_str(&rest[..at]);
            rest = &rest[at..];
            let known = self.values.iter().find(|(name, _)| rest.starts_with(name));
            let (length, text) = known.map_or((1, "{".to_owned()), |(name, value)| (name.len(), write(&done, value)));
            done.push_str(&text);
            rest = &rest[length..];
        }
        done + rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Draft;

    const AWKWARD: &str = "/a b/it's \"$(false)\" `false` \\ {{port}}";

    fn filled(draft: Draft) -> Vec<String> {
        Placeholders::new(Path::new(AWKWARD), 20_001, None).fill(draft.resolve().unwrap()).program.argv()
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
