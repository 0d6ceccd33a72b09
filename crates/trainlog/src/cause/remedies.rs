//! What usually helps against each cause.

use super::kinds::CauseKind;

const SHARED_MEMORY: &[&str] = &[
    "out of shared memory",
    "insufficient shared memory",
    "unable to allocate shared memory",
    "unable to write to file </torch_",
    "while creating shared memory segment",
    "failed to extend /dev/shm",
    "nccl warn call to posix_fallocate failed",
    "no space left on device: '/dev/shm",
];

const PROGRAM_ERRORS: &[CauseKind] = &[CauseKind::Exception, CauseKind::Nccl, CauseKind::Signal];

/// A remedy for some failures of these kinds: those whose evidence has one of the phrases.
struct SpecificRemedy {
    kinds: &'static [CauseKind],
    /// The phrases are in lower case.
    phrases: &'static [&'static str],
    remedy: &'static str,
}

/// The first remedy that fits wins.
const SPECIFIC_REMEDIES: &[SpecificRemedy] = &[
    SpecificRemedy {
        kinds: &[CauseKind::Exception, CauseKind::Nccl, CauseKind::Signal, CauseKind::DiskFull],
        phrases: SHARED_MEMORY,
        remedy: "/dev/shm is too small or full: use fewer data-loader workers, delete old files there, or enlarge it",
    },
    SpecificRemedy {
        kinds: PROGRAM_ERRORS,
        phrases: &["device-side assert", "], thread: ["],
        remedy: "an index or label is often out of range; --env CUDA_LAUNCH_BLOCKING=1 shows where",
    },
    SpecificRemedy {
        kinds: &[CauseKind::Exception, CauseKind::Exit],
        phrases: &["gatedrepoerror", "gated repo", "is a gated dataset", "access to public gated repositories"],
        remedy: "accept its terms on its Hugging Face page, and pass that account's token with --env HF_TOKEN",
    },
    SpecificRemedy {
        kinds: &[CauseKind::Exception, CauseKind::Nccl, CauseKind::Exit],
        phrases: &["address already in use", "eaddrinuse"],
        remedy: "another process has that port; use the job's own, which is {{port}} or $MASTER_PORT",
    },
    SpecificRemedy {
        kinds: &[CauseKind::Exception],
        phrases: &["dataloader worker (pid"],
        remedy: "a worker that is killed has usually run out of memory or of /dev/shm; try fewer workers",
    },
    SpecificRemedy {
        kinds: &[CauseKind::Exception],
        phrases: &["the actor died unexpectedly", "workercrashederror"],
        remedy: "a Ray worker was killed or has crashed; dmesg shows a lack of memory, and Ray's worker logs a crash",
    },
    SpecificRemedy {
        kinds: &[CauseKind::Signal],
        phrases: &["due to time limit"],
        remedy: "ask Slurm for more time, or save checkpoints and resume from them",
    },
    SpecificRemedy {
        kinds: &[CauseKind::Signal],
        phrases: &["due to preemption", "due to job requeue", "node failure"],
        remedy: "the job is not at fault; run it again, from a checkpoint if it has one",
    },
    SpecificRemedy {
        kinds: &[CauseKind::Signal],
        phrases: &["by sigkill"],
        remedy: "unless someone killed it, the host ran out of memory; dmesg would say so",
    },
    SpecificRemedy {
        kinds: &[CauseKind::Signal],
        phrases: &["by sigsegv"],
        remedy: "a native library crashed; --env PYTHONFAULTHANDLER=1 shows where",
    },
    SpecificRemedy {
        kinds: &[CauseKind::Signal],
        phrases: &["by sigbus"],
        remedy: "usually /dev/shm is full, or a file has changed while it was mapped; check df /dev/shm",
    },
];

pub(super) fn is_about_shared_memory(line: &str) -> bool {
    let lower = line.to_ascii_lowercase();
    SHARED_MEMORY.iter().any(|phrase| lower.contains(phrase))
}

/// `evidence` is the summary, and the other lines that belong to the same failure.
pub(super) fn remedy(kind: CauseKind, evidence: &str) -> Option<&'static str> {
    let lower = evidence.to_ascii_lowercase();
    let fits =
        |it: &&SpecificRemedy| it.kinds.contains(&kind) && it.phrases.iter().any(|phrase| lower.contains(phrase));
    SPECIFIC_REMEDIES.iter().find(fits).map(|specific| specific.remedy).or(general_remedy(kind))
}

fn general_remedy(kind: CauseKind) -> Option<&'static str> {
    Some(match kind {
        CauseKind::GpuOom => {
            "lower the batch size and accumulate gradients, or use mixed precision or gradient checkpointing"
        }
        CauseKind::HostOom => {
            "use fewer data-loader workers, load less of the data at once, or book more with --memory"
        }
        CauseKind::DiskFull => "free some room, or keep fewer checkpoints; /dev/shm and /tmp can fill up too",
        CauseKind::MissingModule => "install it in the job's environment, or activate the right one before you submit",
        CauseKind::BadArgument => "compare the command with the script's --help",
        CauseKind::Nccl => "look for a rank that hung or left the others; --env NCCL_DEBUG=INFO shows more",
        CauseKind::Driver => "check nvidia-smi, and that this build of the framework suits the driver and the card",
        CauseKind::Hardware => {
            "run it on another card, and have this one reset or replaced; nvidia-smi -q and dmesg show the fault"
        }
        CauseKind::Signal | CauseKind::Exception | CauseKind::Exit => return None,
    })
}
