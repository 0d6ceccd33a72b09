//! What people bring from `sbatch`, and trainyard does otherwise.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use trainyard_model::spec::{Program, Spec};

/// Slurm's directives are at the top of a script.
const HEAD: u64 = 4096;

pub(super) fn warning(spec: &Spec) -> Option<String> {
    let Program::Command(argv) = &spec.program else { return None };
    if argv[0].rsplit('/').next() == Some("sbatch") {
        return Some("trainyard calls sbatch itself; submit the training's own command".to_owned());
    }
    let has_directives = |word: &&String| {
        let (path, mut head) = (Path::new(spec.cwd.as_deref().unwrap_or(".")).join(word), Vec::new());
        let read = path.is_file() && File::open(path).and_then(|file| file.take(HEAD).read_to_end(&mut head)).is_ok();
        read && head.split(|&byte| byte == b'\n').any(|line| line.starts_with(b"#SBATCH"))
    };
    let script = argv.iter().take(2).find(has_directives)?;
    Some(format!("the #SBATCH lines of {script} have no effect; use --gpus, --time-limit and --sbatch=OPTION"))
}
