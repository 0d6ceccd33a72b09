//! What one option of `sbatch` means, however it is spelled.

/// The options that have a letter, each with its long name.
const LETTERS: [(char, &str); 22] = [
    ('A', "account"),
    ('a', "array"),
    ('b', "begin"),
    ('C', "constraint"),
    ('c', "cpus-per-task"),
    ('D', "chdir"),
    ('d', "dependency"),
    ('e', "error"),
    ('G', "gpus"),
    ('J', "job-name"),
    ('L', "licenses"),
    ('m', "distribution"),
    ('N', "nodes"),
    ('n', "ntasks"),
    ('o', "output"),
    ('p', "partition"),
    ('q', "qos"),
    ('S', "core-spec"),
    ('s', "oversubscribe"),
    ('t', "time"),
    ('w', "nodelist"),
    ('x', "exclude"),
];
/// The options without a letter whose meaning matters here.
const LONG_ONLY: [&str; 19] = [
    "bb",
    "bbf",
    "cpus-per-gpu",
    "exclusive",
    "gpu-bind",
    "gpu-freq",
    "gpus-per-node",
    "gpus-per-socket",
    "gpus-per-task",
    "gres",
    "mem",
    "mem-per-cpu",
    "mem-per-gpu",
    "ntasks-per-gpu",
    "ntasks-per-node",
    "reservation",
    "tasks-per-node",
    "thread-spec",
    "tres-per-task",
];
/// Some version of `sbatch` from 21.08 to 25.11 exits when it is given both options of one of these pairs.
const EXCLUSIVE: [(&str, &str); 12] = [
    ("mem", "mem-per-cpu"),
    ("mem", "mem-per-gpu"),
    ("mem-per-cpu", "mem-per-gpu"),
    ("cpus-per-task", "cpus-per-gpu"),
    ("ntasks-per-gpu", "ntasks-per-node"),
    ("ntasks-per-gpu", "tasks-per-node"),
    ("ntasks-per-gpu", "gpus-per-task"),
    ("ntasks-per-gpu", "gpus-per-socket"),
    ("ntasks-per-gpu", "tres-per-task"),
    ("core-spec", "thread-spec"),
    ("exclusive", "oversubscribe"),
    ("bb", "bbf"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SbatchOption<'a> {
    /// The long name, without its dashes.
    pub name: &'a str,
    pub value: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuRequest<'a> {
    /// The type of card, such as `a100`.
    pub kind: Option<&'a str>,
    pub count: u16,
}

impl<'a> SbatchOption<'a> {
    /// `sbatch` takes the beginning of a long option for the whole.
    pub fn read(text: &'a str) -> Self {
        let Some(long) = text.strip_prefix("--") else {
            let short = text.trim_start_matches('-');
            let (letter, value) = short.split_at_checked(1).unwrap_or((short, ""));
            let name = LETTERS.iter().find(|(it, _)| letter.starts_with(*it)).map_or(letter, |(_, name)| name);
            return Self { name, value: value.trim() };
        };
        let (given, value) = long.split_once(['=', ' ', '\t']).unwrap_or((long, ""));
        let known = LETTERS.iter().map(|&(_, name)| name).chain(LONG_ONLY);
        let meant: Vec<_> = known.filter(|name| name.starts_with(given)).collect();
        Self { name: if let [name] = meant[..] { name } else { given }, value: value.trim() }
    }

    /// Whether `sbatch` refuses to be given both.
    pub fn excludes(self, other: Self) -> bool {
        let excludes = |one: Self, other: Self| match (one.name, other.name) {
            ("tres-per-task", "cpus-per-task" | "cpus-per-gpu") => one.sets_cpus(),
            ("distribution", "nodes") => one.value.starts_with("arbitrary"),
            pair => EXCLUSIVE.contains(&pair),
        };
        excludes(self, other) || excludes(other, self)
    }

    pub fn sets_memory(self) -> bool {
        ["mem", "mem-per-cpu", "mem-per-gpu"].contains(&self.name)
    }

    pub fn sets_cpus(self) -> bool {
        match self.name {
            "tres-per-task" => self.value.split(',').any(|resource| resource.starts_with("cpu")),
            name => ["cpus-per-task", "cpus-per-gpu"].contains(&name),
        }
    }

    /// Whether the option makes sense only for a job that has GPUs. Slurm refuses some of these from any other.
    pub fn needs_gpus(self) -> bool {
        ["cpus-per-gpu", "mem-per-gpu", "ntasks-per-gpu", "gpu-bind", "gpu-freq"].contains(&self.name)
    }

    pub fn gpus(self) -> Option<GpuRequest<'a>> {
        match self.name {
            "gres" | "tres-per-task" => self.value.split(',').find_map(GpuRequest::of_resource),
            "gpus" | "gpus-per-node" | "gpus-per-socket" | "gpus-per-task" => Some(GpuRequest::read(self.value)),
            _ => None,
        }
    }
}

impl<'a> GpuRequest<'a> {
    /// Reads an item of `--gres`, such as `gpu:a100:2`.
    pub fn of_resource(resource: &'a str) -> Option<Self> {
        let resource = resource.trim_start_matches("gres/");
        let (name, amount) = resource.split_once([':', '=']).unwrap_or((resource, ""));
        (name == "gpu").then(|| Self::read(amount))
    }

    fn read(amount: &'a str) -> Self {
        let parts = || amount.split([':', '=']).filter(|part| !part.is_empty());
        Self {
            kind: parts().next().filter(|part| part.parse::<u16>().is_err()),
            count: parts().next_back().and_then(|part| part.parse().ok()).unwrap_or(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_is_known_by_its_letter_and_by_its_beginning() {
        for text in ["-c4", "-c 4", "--cpus-per-task=4", "--cpus-per-t 4"] {
            assert_eq!(SbatchOption::read(text), SbatchOption { name: "cpus-per-task", value: "4" });
        }
        for name in ["mem", "gpus", "ntasks", "time-min", "gres-flags"] {
            assert_eq!(SbatchOption::read(&format!("--{name}=1")).name, name);
        }
    }

    #[test]
    fn gpus_are_counted_in_each_way_to_ask_for_them() {
        let cases = [
            ("--gres=tmpfs:1G,gpu:a100:2", Some((Some("a100"), 2))),
            ("--gres=gpu:a100", Some((Some("a100"), 1))),
            ("--gres=gpu", Some((None, 1))),
            ("-G4", Some((None, 4))),
            ("--tres-per-task=cpu=2,gres/gpu:h100=3", Some((Some("h100"), 3))),
            ("--gres=gpumem:20G", None),
        ];
        for (text, expected) in cases {
            assert_eq!(SbatchOption::read(text).gpus().map(|it| (it.kind, it.count)), expected, "{text}");
        }
    }
}
