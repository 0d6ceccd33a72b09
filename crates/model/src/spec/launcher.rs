//! From a Python script to the command that starts it once for each GPU.

use serde_with::SerializeDisplay;

use crate::ParseError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case", parse_err_ty = ParseError, parse_err_fn = not_a_launcher)]
pub enum Launcher {
    Torchrun,
    Accelerate,
}

/// A command like `python -u train.py --lr 1`, in its parts.
struct PythonCommand<'a> {
    /// The interpreter and its switches, if they are named.
    python: &'a [String],
    /// A file, `-m` and a module, or `-c` and code, and then the arguments.
    rest: &'a [String],
}

impl<'a> PythonCommand<'a> {
    fn read(argv: &'a [String]) -> Option<Self> {
        let is_python = |word: &String| word.rsplit('/').next().is_some_and(|name| name.starts_with("python"));
        let is_file = |word: &String| word.rsplit_once('.').is_some_and(|(_, suffix)| suffix == "py");
        let switches = argv.iter().skip(1).take_while(|word| ["-u", "-O", "-OO", "-B"].contains(&word.as_str()));
        let named = argv.first().is_some_and(|first| is_python(first) && !is_file(first));
        let (python, rest) = argv.split_at(if named { 1 + switches.count() } else { 0 });
        let is_script = match rest {
            [first, _, ..] if first == "-m" || (first == "-c" && named) => true,
            [first, ..] => !first.starts_with('-') && (named || is_file(first)),
            [] => false,
        };
        is_script.then_some(Self { python, rest })
    }
}

impl Launcher {
    pub const PYTHON: &str = "python";

    /// Whether `argv` is a command that a launcher can start.
    pub(super) fn takes(argv: &[String]) -> bool {
        PythonCommand::read(argv).is_some()
    }

    /// A line of `python -c` is seldom a training, so a launcher in `[defaults]` leaves it alone.
    pub(super) fn takes_by_default(argv: &[String]) -> bool {
        PythonCommand::read(argv).is_some_and(|script| script.rest[0] != "-c")
    }

    /// The command that starts `argv` once for each GPU. With fewer than two, that is plain Python.
    pub(super) fn command(self, argv: &[String], gpus: u16) -> Vec<String> {
        let Some(PythonCommand { python, rest }) = PythonCommand::read(argv) else { return argv.to_vec() };
        let (program, module, flags) = match self {
            _ if gpus < 2 => (Self::PYTHON, "", String::new()),
            Self::Torchrun => {
                ("torchrun", "-m torch.distributed.run", format!("--nproc_per_node={gpus} --master_port={{{{port}}}}"))
            }
            // Each of these would otherwise come from the user's saved config, which may name other cards.
            Self::Accelerate => (
                "accelerate launch",
                "-m accelerate.commands.launch",
                format!(
                    "--multi_gpu --num_processes={gpus} --num_machines=1 --gpu_ids=all --main_process_port={{{{port}}}}"
                ),
            ),
        };
        // A launcher takes code only as an argument of a program. Many systems have Python only as `python3`.
        let interpreter = if python == [Self::PYTHON] { &["python3".to_owned()] } else { python };
        let (kind, script) = match rest[0].as_str() {
            "-m" => (Some("-m"), rest[1..].to_vec()),
            "-c" if gpus > 1 => (Some("--no_python"), [interpreter, rest].concat()),
            _ => (None, rest.to_vec()),
        };
        // The launcher on PATH may belong to another environment than an interpreter that was chosen.
        let (python, start) =
            if python.is_empty() || python == [Self::PYTHON] { (&[][..], program) } else { (python, module) };

        let mut command = python.to_vec();
        command.extend(start.split_whitespace().chain(flags.split_whitespace()).chain(kind).map(str::to_owned));
        // Without `--`, torchrun takes a script's `--log` for an ambiguous short form of its own options.
        if self == Self::Torchrun && gpus > 1 {
            command.push("--".to_owned());
        }
        command.extend(script);
        command
    }
}

fn not_a_launcher(text: &str) -> ParseError {
    ParseError(format!("{text:?} is not a launcher; expected torchrun or accelerate"))
}

deserialize_from_text!(Launcher, "\"torchrun\" or \"accelerate\"");

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn a_script_is_started_once_for_each_gpu() {
        let cases = [
            ("t.py -u", 1, "python t.py -u"),
            ("python3 -u t.py", 0, "python3 -u t.py"),
            ("python t.py a", 2, "torchrun --nproc_per_node=2 --master_port={{port}} -- t.py a"),
            ("-m lab.train", 4, "torchrun --nproc_per_node=4 --master_port={{port}} -m -- lab.train"),
            (
                "v/bin/python t",
                2,
                "v/bin/python -m torch.distributed.run --nproc_per_node=2 --master_port={{port}} -- t",
            ),
            ("python -c pass", 1, "python -c pass"),
            ("python -c pass", 2, "torchrun --nproc_per_node=2 --master_port={{port}} --no_python -- python3 -c pass"),
            ("python_basics.py", 1, "python python_basics.py"),
        ];
        for (line, gpus, expected) in cases {
            assert_eq!(Launcher::Torchrun.command(&words(line), gpus).join(" "), expected);
        }
        for line in ["torchrun t.py", "accelerate launch t.py", "./train.sh", "-c pass", "python", "-m"] {
            assert!(!Launcher::takes(&words(line)), "{line}");
        }
        assert!(!Launcher::takes_by_default(&words("python -c pass")));
    }
}
