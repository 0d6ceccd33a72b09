//! `service install`.

use std::io::{self, Write};

use anyhow::Result;
use trainyard_daemon::control::FlagChanges;
use trainyard_daemon::service::{self, ServiceRequest};

use crate::commands::find_home;
use crate::commands::service::{ServiceCommand, ServiceKind};
use crate::output::{self, TerminalObserver};

pub(super) fn install(ServiceCommand::Install { kind, dir }: ServiceCommand) -> Result<()> {
    let home = find_home()?;
    let request = match kind {
        None => ServiceRequest::Daemon(FlagChanges::default()),
        Some(ServiceKind::Daemon(flags)) => ServiceRequest::Daemon(super::daemon::flag_changes(flags)),
        Some(ServiceKind::Server(flags)) => ServiceRequest::Server(super::server_options(flags)),
        Some(ServiceKind::Agent(flags)) => ServiceRequest::Agent(super::agent_options(flags)?),
    };
    let installed = service::install(&home, request, dir, &TerminalObserver)?;
    writeln!(io::stdout(), "{}", installed.unit_file.display())?;
    output::remark(&format!(
        "its state is in {}. To start it now and at each boot:\n  {}",
        home.root.display(),
        installed.next_steps.join("\n  ")
    ));
    Ok(())
}
