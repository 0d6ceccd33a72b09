//! The flags that say what is brought to a job.

use trainyard_model::content::DataRef;
use trainyard_model::spec::{Draft, Mount};

use super::given;

#[derive(clap::Args)]
#[command(next_help_heading = "Code, data and containers")]
pub(super) struct SupplyFlags {
    /// Run the files as they are at each start, and not as they are now
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    live_code: Option<bool>,
    /// Freeze the working tree now, and run from a copy of it, on any node
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    snapshot: Option<bool>,
    /// Leave this path of the tree where it is, and link to it from the copy; may be repeated
    #[arg(long, value_name = "PATH")]
    link: Vec<String>,
    /// Run from this git repository, with its submodules
    #[arg(long, value_name = "URL", allow_hyphen_values = true)]
    repo: Option<String>,
    /// Its branch, tag or commit [default: its HEAD]
    #[arg(long, allow_hyphen_values = true)]
    rev: Option<String>,
    /// Build or reuse an environment with what the project's own tool would install
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    install_deps: Option<bool>,
    /// Stage a data set of `trainyard data add`, read-only, as {{NAME}}; may be repeated
    #[arg(long, value_name = "NAME[@sha256:…]")]
    data: Vec<DataRef>,
    /// Run in a container of this image, by podman
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// Mount a path of the node in it; may be repeated
    #[arg(long, value_name = "SRC:DST[:ro]")]
    mount: Vec<Mount>,
    /// Give it a device other than its GPUs; may be repeated
    #[arg(long, value_name = "DEVICE")]
    device: Vec<String>,
}

impl SupplyFlags {
    pub(super) fn add_to(self, draft: Draft) -> Draft {
        let Self { live_code, snapshot, link, repo, rev, install_deps, data, image, mount, device } = self;
        let (link, data, mount, device) = (given(link), given(data), given(mount), given(device));
        Draft { live_code, snapshot, link, repo, rev, install_deps, data, image, mount, device, ..draft }
    }
}
