//! The text of a systemd unit.

const SETTINGS_FOR_JOBS: &str = "\
# A stop or a restart ends only the main process, and leaves the jobs running.
KillMode=process
# A job that runs out of memory does not stop the unit.
OOMPolicy=continue
# Each job gets a cgroup under the unit's.
Delegate=yes
TasksMax=infinity
# Each job gets the limit of its submitter, up to this. RDMA needs far more than the default.
LimitMEMLOCK=infinity";

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum UnitKind {
    Daemon,
    Server,
    Agent,
}

pub(super) struct Unit {
    pub(super) kind: UnitKind,
    pub(super) arguments: Vec<String>,
    /// These variables go in a file of their own, since every user can read a unit.
    pub(super) secrets: Vec<(&'static str, String)>,
}

impl Unit {
    pub(super) fn name(&self) -> String {
        format!("trainyard-{}", self.kind)
    }

    pub(super) fn text(
        &self,
        binary: &str,
        variables: &[(String, String)],
        secrets_file: &str,
        is_system: bool,
    ) -> String {
        let mut lines = vec!["[Unit]".to_owned(), format!("Description=trainyard {}", self.kind)];
        // The process may have to wait for its network, its database, or the previous server to exit.
        lines.push("StartLimitIntervalSec=0".to_owned());
        if is_system {
            lines.push("Wants=network-online.target".to_owned());
            lines.push("After=network-online.target remote-fs.target nss-user-lookup.target".to_owned());
        }

        let arguments = self.arguments.iter().map(|word| quote(&word.replace('$', "$$")));
        let command: Vec<_> = [quote(binary)].into_iter().chain(arguments).collect();
        lines.push("\n[Service]".to_owned());
        lines.push(format!("ExecStart={}", command.join(" ")));
        lines.push("ExecReload=kill -HUP $MAINPID".to_owned());
        for (name, value) in variables {
            lines.push(format!("Environment={}", quote(&format!("{name}={value}"))));
        }
        if !self.secrets.is_empty() {
            lines.push(format!("EnvironmentFile={}", secrets_file.replace('%', "%%")));
        }
        lines.push("Restart=on-failure".to_owned());
        lines.push("RestartSec=2".to_owned());
        if self.kind != UnitKind::Server {
            lines.push(SETTINGS_FOR_JOBS.to_owned());
        }

        lines.push("\n[Install]".to_owned());
        lines.push(format!("WantedBy={}.target\n", if is_system { "multi-user" } else { "default" }));
        lines.join("\n")
    }

    pub(super) fn secrets_text(&self) -> String {
        let line = |(name, value): &(&str, String)| format!("{name}=\"{}\"\n", escape(value));
        self.secrets.iter().map(line).collect()
    }
}

fn quote(word: &str) -> String {
    let word = word.replace('%', "%%");
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./=:,@+%".contains(c)) {
        return word;
    }
    format!("\"{}\"", escape(&word).replace('\n', r"\n"))
}

fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"")
}
