//! Which variables a job inherits, which trainyard sets for it, and which may be shown.

/// These variables are set for each attempt, so a job can neither inherit nor choose them.
pub const JOB_ID: &str = "TRAINYARD_JOB_ID";
pub const ATTEMPT: &str = "TRAINYARD_ATTEMPT";
/// Also marks the attempt's processes, so that they can be found when their supervisor has died.
pub const ATTEMPT_ID: &str = "TRAINYARD_ATTEMPT_ID";
pub const OUTPUT_DIR: &str = "TRAINYARD_OUTPUT_DIR";
pub const METRICS_FILE: &str = "TRAINYARD_METRICS_FILE";
pub const DATA_DIR: &str = "TRAINYARD_DATA_DIR";
pub const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
pub const DEVICE_ORDER: &str = "CUDA_DEVICE_ORDER";
pub const ROCR_DEVICES: &str = "ROCR_VISIBLE_DEVICES";
pub const HIP_DEVICES: &str = "HIP_VISIBLE_DEVICES";
/// torchrun reads only the second.
pub const PORTS: [&str; 2] = ["MASTER_PORT", "PET_MASTER_PORT"];

pub const TENSORBOARD_DIR: &str = "TENSORBOARD_LOG_DIR";

/// A job is stored with its environment, and a token must not be stored.
pub const TOKEN: &str = "TRAINYARD_TOKEN";

/// These belong to the submitter's login or terminal, which the job outlives. `*` ends a prefix.
const LOGIN_VARIABLES: &[&str] = &[
    TOKEN,
    "SSH_*",
    "TMUX*",
    "STY",
    "WINDOW",
    "WINDOWID",
    "ZELLIJ*",
    "VSCODE_*",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_SESSION_*",
    "XDG_RUNTIME_DIR",
    "XDG_SEAT",
    "XDG_VTNR",
    "DBUS_SESSION_BUS_ADDRESS",
];

/// These belong to the submitter's shell or allocation.
const NOT_INHERITED: &[&str] = &[
    "GPG_TTY",
    "COLUMNS",
    "LINES",
    "_",
    "SHLVL",
    "PWD",
    "OLDPWD",
    "SLURM_*",
    "SLURMD_*",
    "PBS_*",
    "LSB_*",
    "NVIDIA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "MASTER_ADDR",
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "TORCHELASTIC_*",
];

/// How git, installers and podman reach their servers from a node. They get these from its agent.
const NETWORK_VARIABLES: &[&str] = &[
    "SSL_CERT_*",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CONDA_SSL_VERIFY",
    "MAMBA_SSL_VERIFY",
    "CONDARC",
    "PIP_*",
    "UV_*",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
];

/// Where podman has the settings and images of the agent's own user.
const PODMAN_VARIABLES: &[&str] = &["HOME", "CONTAINERS_*", "REGISTRY_AUTH_FILE", "XDG_CONFIG_HOME", "XDG_DATA_HOME"];

const NON_SECRET_VARIABLES: &[&str] = &[
    "PATH",
    "HOME",
    "USER",
    "LANG",
    "LC_*",
    "TZ",
    "TMPDIR",
    "PYTHONPATH",
    "PYTHONUNBUFFERED",
    "PYTHONHASHSEED",
    "SEED",
    "LD_LIBRARY_PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "CUDA_HOME",
    "CUDA_LAUNCH_BLOCKING",
    "PYTORCH_CUDA_ALLOC_CONF",
    "NCCL_DEBUG",
    "HF_HOME",
    "HF_HUB_OFFLINE",
    "TORCH_HOME",
    "TOKENIZERS_PARALLELISM",
    "WANDB_MODE",
    "WANDB_PROJECT",
    "WANDB_ENTITY",
    "MLFLOW_EXPERIMENT_NAME",
    TENSORBOARD_DIR,
];

fn is_listed(list: &[&str], name: &str) -> bool {
    list.iter().any(|entry| entry.strip_suffix('*').map_or(name == *entry, |prefix| name.starts_with(prefix)))
}

/// Why a job may not set `name`, if it may not.
pub(super) fn name_problem(name: &str) -> Option<String> {
    let problem = match name {
        _ if name.is_empty() || name.contains(['=', '\0']) => "is not a variable's name",
        VISIBLE_DEVICES | DEVICE_ORDER | ROCR_DEVICES | HIP_DEVICES => {
            "is set by trainyard to match the job's cards; ask for cards with gpus"
        }
        _ if PORTS.contains(&name) => "is set by trainyard to a port that no other job has",
        JOB_ID | ATTEMPT | ATTEMPT_ID | OUTPUT_DIR | METRICS_FILE => "is set by trainyard",
        _ if name.starts_with("TRAINYARD_DATA_") || name == "TRAINYARD_PRELOAD" => "is set by trainyard",
        _ => return None,
    };
    Some(problem.to_owned())
}

/// Whether a variable of the submitting shell carries over to the job.
pub fn is_inherited(name: &str) -> bool {
    // SLURM_CONF describes the cluster, not an allocation.
    name_problem(name).is_none() && !is_of_login(name) && (!is_listed(NOT_INHERITED, name) || name == "SLURM_CONF")
}

pub fn is_of_login(name: &str) -> bool {
    is_listed(LOGIN_VARIABLES, name)
}

pub fn is_of_network(name: &str) -> bool {
    is_listed(NETWORK_VARIABLES, name) && !name.ends_with("_DIR") || name == "SSL_CERT_DIR"
}

pub fn is_of_engine(name: &str) -> bool {
    is_listed(PODMAN_VARIABLES, name)
}

pub(crate) fn is_non_secret(name: &str) -> bool {
    is_listed(NON_SECRET_VARIABLES, name)
}
