//! The well-known kinds of failure: the phrases that identify each, and its summary.

use trainyard_model::{FailureKind, Size};

use super::remedies;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CauseKind {
    GpuOom,
    HostOom,
    DiskFull,
    MissingModule,
    BadArgument,
    Nccl,
    Driver,
    Hardware,
    Signal,
    Exception,
    Exit,
}

/// The phrases are in lower case. The first kind that matches wins.
const PHRASES: [(CauseKind, &[&str]); 8] = [
    (
        CauseKind::Hardware,
        &[
            "uncorrectable ecc error",
            "ecc_uncorrectable",
            "eccuncorrectable",
            "double bit ecc error",
            "uncorrectable nvlink error",
            "nvlink_uncorrectable",
            "fallen off the bus",
            "gpu is lost",
            "gpu_is_lost",
            "unable to determine the device handle for gpu",
        ],
    ),
    (
        CauseKind::GpuOom,
        &[
            "cuda out of memory",
            "hip out of memory",
            "cuda error: out of memory",
            "hip error: out of memory",
            "xpu out of memory",
            "npu out of memory",
            "mps backend out of memory",
            "cuda failure 2 'out of memory'",
            "cuda failure 'out of memory'",
            "failed to cuda calloc",
            "cuda runtime error (2)",
            "[cuda]: out of memory",
            "cudamalloc failed",
            "cudaerrormemoryallocation",
            "cuda_error_out_of_memory",
            "cublas_status_alloc_failed",
            "cudnn_status_alloc_failed",
            "cudnn_status_internal_error_device_allocation_failed",
            "cusolver_status_alloc_failed",
            "cufft_alloc_failed",
            "resource_exhausted",
            "oom when allocating",
            "resourceexhaustederror",
            "torch.outofmemoryerror",
            "cuda.outofmemoryerror",
            "cuda.memory.outofmemoryerror",
            "outofmemoryerror: allocation on device",
        ],
    ),
    (
        CauseKind::HostOom,
        &[
            "can't allocate memory",
            "cannot allocate memory",
            "memoryerror",
            "std::bad_alloc",
            "defaultcpuallocator: not enough memory",
            "cudnn_status_internal_error_host_allocation_failed",
            "node running low on memory",
            "killed due to memory pressure",
        ],
    ),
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
            "cuda-capable device",
            "driver/library version mismatch",
            "cuda driver initialization failed",
            "unsupported display driver",
        ],
    ),
];

/// The driver's Xid codes for a fault of the card. Most others, such as 13, 31 and 43, report a fault of the program.
const HARDWARE_XIDS: [u32; 9] = [48, 64, 74, 79, 94, 95, 119, 120, 140];

/// The kind of failure that `line` reports.
pub(super) fn kind_of(line: &str) -> Option<CauseKind> {
    let lower = line.to_ascii_lowercase();
    if xid_code(&lower).is_some_and(|code| HARDWARE_XIDS.contains(&code)) {
        return Some(CauseKind::Hardware);
    }
    let (kind, _) = PHRASES.into_iter().find(|(_, phrases)| phrases.iter().any(|phrase| lower.contains(phrase)))?;
    Some(kind)
}

/// The code in the kernel's `Xid (PCI:0000:3b:00): 79, …`, or in a tool's `Xid 79` or `Xid error 79`.
fn xid_code(lower: &str) -> Option<u32> {
    let rest = lower.strip_prefix("xid ").or_else(|| Some(lower.split_once(" xid ")?.1))?;
    let rest = if rest.starts_with('(') { rest.split_once(')')?.1 } else { rest.trim_start_matches("error") };
    rest.trim_start_matches([':', ' ']).split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// A summary of `line`, which reports a failure of this `kind`.
pub(super) fn summarise(kind: CauseKind, line: &str) -> String {
    let lower = line.to_ascii_lowercase();
    // The rest of the line from `words` on, in its original case.
    let from = |words: &str| lower.find(words).map(|at| &line[at..]);
    let message = line.split_once(": ").map_or(line, |(_, message)| message);
    match kind {
        CauseKind::GpuOom => {
            let mut phrases = ["tried to allocate ", "trying to allocate "].into_iter();
            match phrases.find_map(|words| Some(&from(words)?[words.len()..])) {
                Some(rest) => format!("out of GPU memory: tried to allocate {}", leading_size(rest)),
                None => format!("out of GPU memory: {}", from("nccl warn").unwrap_or(message)),
            }
        }
        CauseKind::HostOom => {
            let words = from("can't allocate").or_else(|| from("workers (tasks"));
            format!("out of host memory: {}", words.unwrap_or(message))
        }
        CauseKind::DiskFull if remedies::is_about_shared_memory(line) => format!("/dev/shm is full: {message}"),
        CauseKind::DiskFull => format!("the disk is full: {message}"),
        CauseKind::MissingModule => from("no module named").unwrap_or(line).to_owned(),
        CauseKind::BadArgument => from("error: ").map_or(line, |rest| &rest["error: ".len()..]).to_owned(),
        CauseKind::Nccl => from("watchdog caught").map_or_else(|| line.to_owned(), |rest| format!("NCCL: {rest}")),
        CauseKind::Hardware => {
            let words = from("cuda error").or_else(|| from("nvrm: "));
            format!("the GPU has a fault: {}", words.unwrap_or(line))
        }
        CauseKind::Driver | CauseKind::Signal | CauseKind::Exception | CauseKind::Exit => line.to_owned(),
    }
}

/// The number and unit with which `text` begins. A plain count of bytes is made readable.
fn leading_size(text: &str) -> String {
    let size = text.split(' ').take(2).collect::<Vec<_>>().join(" ");
    match size.split_once(" bytes").and_then(|(bytes, _)| bytes.parse().ok()) {
        Some(bytes) => Size(bytes).to_string(),
        None => size.trim_end_matches('.').to_owned(),
    }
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
            Self::Hardware => FailureKind::Hardware,
            Self::Signal => FailureKind::Signal,
            Self::Exception => FailureKind::Exception,
            Self::Exit => FailureKind::Exit,
        }
    }

    /// Whether the code that handles such an error is likely to fail in turn, with a less telling one.
    pub(super) fn breaks_clean_up(self) -> bool {
        matches!(self, Self::GpuOom | Self::HostOom | Self::DiskFull | Self::Hardware)
    }
}
