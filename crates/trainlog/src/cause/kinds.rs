//! The well-known kinds of failure: the phrases that identify each, and its remedy.

use trainyard_model::{FailureKind, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CauseKind {
    GpuOom,
    HostOom,
    DiskFull,
    MissingModule,
    BadArgument,
    Nccl,
    Driver,
    Signal,
    Exception,
    Exit,
}

/// The phrases are in lower case. The first kind that matches wins.
const PHRASES: [(CauseKind, &[&str]); 7] = [
    (
        CauseKind::GpuOom,
        &[
            "cuda out of memory",
            "hip out of memory",
            "cuda error: out of memory",
            "cuda failure 2 'out of memory'",
            "cuda_error_out_of_memory",
            "cublas_status_alloc_failed",
            "resource_exhausted",
            "oom when allocating",
            "resourceexhaustederror",
            "torch.outofmemoryerror",
            "cuda.outofmemoryerror",
        ],
    ),
    (CauseKind::HostOom, &["can't allocate memory", "cannot allocate memory", "memoryerror", "std::bad_alloc"]),
    (
        CauseKind::DiskFull,
        &["no space left on device", "disk quota exceeded", "pytorchstreamwriter failed writing", "] . unexpected pos"],
    ),
    (
        CauseKind::MissingModule,
        &["no module named", "modulenotfounderror", "importerror", "cannot open shared object file"],
    ),
    (
        CauseKind::BadArgument,
        &[
            "error: unrecognized arguments",
            "error: argument ",
            "error: the following arguments are required",
            "error: ambiguous option",
            "no such option",
            "error: invalid value for",
            "error: missing option",
            "not used by the hfargumentparser",
            "could not override '",
            "hydra.errors.overrideparseexception",
            "hydra.errors.configcompositionexception",
            "hydra.errors.missingconfigexception",
            "could not consume arg",
            "unknown command line flag",
        ],
    ),
    (
        CauseKind::Nccl,
        &[
            "nccl error",
            "ncclinternalerror",
            "ncclsystemerror",
            "ncclunhandledcudaerror",
            "ncclremoteerror",
            "nccl communicator",
            "collective operation timeout",
            "nccl timeout",
            "distbackenderror",
        ],
    ),
    (
        CauseKind::Driver,
        &[
            "driver version is insufficient",
            "nvidia driver on your system is too old",
            "found no nvidia driver",
            "no cuda gpus are available",
            "no kernel image is available",
            "cuda unknown error",
            "uncorrectable ecc error",
            "cuda-capable device",
            "driver/library version mismatch",
            "cuda driver initialization failed",
            "unsupported display driver",
            "cuda error: unspecified launch failure",
        ],
    ),
];

/// The kind of failure that `line` reports, and a summary of it.
pub(super) fn classify(line: &str) -> Option<(CauseKind, String)> {
    let lower = line.to_ascii_lowercase();
    let (kind, _) = PHRASES.into_iter().find(|(_, phrases)| phrases.iter().any(|phrase| lower.contains(phrase)))?;
    // The rest of the line from `words` on, in its original case.
    let from = |words: &str| lower.find(words).map(|at| &line[at..]);
    let message = line.split_once(": ").map_or(line, |(_, message)| message);
    let summary = match kind {
        CauseKind::GpuOom => {
            let mut phrases = ["tried to allocate ", "trying to allocate "].into_iter();
            match phrases.find_map(|words| Some(&from(words)?[words.len()..])) {
                Some(rest) => format!("out of GPU memory: tried to allocate {}", leading_size(rest)),
                None => format!("out of GPU memory: {message}"),
            }
        }
        CauseKind::HostOom => format!("out of host memory: {}", from("can't allocate").unwrap_or(message)),
        CauseKind::DiskFull => format!("the disk is full: {message}"),
        CauseKind::MissingModule => from("no module named").unwrap_or(line).to_owned(),
        CauseKind::BadArgument => from("error: ").map_or(line, |rest| &rest["error: ".len()..]).to_owned(),
        CauseKind::Nccl => from("watchdog caught").map_or_else(|| line.to_owned(), |rest| format!("NCCL: {rest}")),
        _ => line.to_owned(),
    };
    Some((kind, summary))
}

/// The number and unit with which `text` begins. A plain count of bytes is made readable.
fn leading_size(text: &str) -> String {
    let size = text.split(' ').take(2).collect::<Vec<_>>().join(" ");
    match size.split_once(" bytes").and_then(|(bytes, _)| bytes.parse().ok()) {
        Some(bytes) => Size(bytes).to_string(),
        None => size.trim_end_matches('.').to_owned(),
    }
}

/// Whether an exception only reports that some other process has failed.
pub(super) fn is_secondary(text: &str) -> bool {
    const SECONDARY_PHRASES: [&str; 9] = [
        "ChildFailedError",
        "CalledProcessError",
        "ProcessRaisedException",
        "ProcessExitedException",
        "SignalException",
        "Connection closed by peer",
        "Connection reset by peer",
        "remote process exited",
        "ncclRemoteError",
    ];
    SECONDARY_PHRASES.iter().any(|phrase| text.contains(phrase))
}

/// Whether a line is of the kind that programs print as they exit, whatever went wrong.
pub(super) fn is_noise(line: &str) -> bool {
    line.to_ascii_lowercase().contains("warn")
        || line.contains("NCCL INFO")
        || line.starts_with("wandb:")
        || !line.contains(char::is_alphanumeric)
}

/// Whether a line reads like a program's own reason for exiting.
pub(super) fn is_fatal(line: &str) -> bool {
    ["fatal:", "error:", "Error:", "FATAL"].iter().any(|word| line.starts_with(word)) || line.contains(".py: error: ")
}

impl CauseKind {
    pub(super) fn failure_kind(self) -> FailureKind {
        match self {
            Self::GpuOom => FailureKind::GpuOom,
            Self::HostOom => FailureKind::HostOom,
            Self::DiskFull => FailureKind::DiskFull,
            Self::MissingModule => FailureKind::MissingModule,
            Self::BadArgument => FailureKind::BadArgument,
            Self::Nccl => FailureKind::Nccl,
            Self::Driver => FailureKind::Driver,
            Self::Signal => FailureKind::Signal,
            Self::Exception => FailureKind::Exception,
            Self::Exit => FailureKind::Exit,
        }
    }

    pub(super) fn is_out_of_resource(self) -> bool {
        matches!(self, Self::GpuOom | Self::HostOom | Self::DiskFull)
    }

    pub(super) fn remedy(self, summary: &str) -> Option<String> {
        let remedy = match self {
            Self::GpuOom => {
                "lower the batch size and accumulate gradients, or use mixed precision or gradient checkpointing"
            }
            Self::HostOom => "use fewer data-loader workers, load less of the data at once, or book more with --memory",
            Self::DiskFull => "free some room, or keep fewer checkpoints; /dev/shm and /tmp can fill up too",
            Self::MissingModule => "install it in the job's environment, or activate the right one before you submit",
            Self::BadArgument => "compare the command with the script's --help",
            Self::Nccl => "look for a rank that hung or left the others; --env NCCL_DEBUG=INFO shows more",
            Self::Driver => "check nvidia-smi, and that this build of the framework suits the driver and the card",
            Self::Signal if summary.contains("SIGKILL") => {
                "unless someone killed it, the host ran out of memory; dmesg would say so"
            }
            Self::Signal if summary.contains("SIGSEGV") => {
                "a native library crashed; --env PYTHONFAULTHANDLER=1 shows where"
            }
            Self::Exception if summary.contains("DataLoader worker") => {
                "a worker that is killed has usually run out of memory or of /dev/shm; try fewer workers"
            }
            Self::Exception if summary.contains("device-side assert") => {
                "an index or label is often out of range; --env CUDA_LAUNCH_BLOCKING=1 shows where"
            }
            Self::Signal | Self::Exception | Self::Exit => return None,
        };
        Some(remedy.to_owned())
    }
}
