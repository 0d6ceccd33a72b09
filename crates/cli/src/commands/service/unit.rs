//! The text of a systemd unit.

/// What a unit runs.
pub(super) struct Unit {
    /// `daemon`, `server` or `agent`.
    pub(super) kind: &'static str,
    pub(super) arguments: Vec<String>,
    /// These go in a file of their own, since every user can read a unit.
    pub(super) secrets: Vec<(&'static str, String)>,
}

impl Unit {
    pub(super) fn name(&self) -> String {
        format!("trainyard-{}", self.kind)
    }

    pub(super) fn text(
        &self,
        binary: &str,
        variables: &[(&str, String)],
        secrets_file: &str,
        is_system: bool,
    ) -> String {
        let words = self.arguments.iter().map(|word| quote(&word.replace('$', "$$")));
        let command: Vec<_> = [quote(binary)].into_iter().chain(words).collect();
        let mut lines = vec!["[Unit]".to_owned(), format!("Description=trainyard {}", self.kind)];
        // It may have to outwait its network, its database or the server before it.
        lines.push("StartLimitIntervalSec=0".to_owned());
        if is_system {
            lines.extend(
                ["Wants=network-online.target", "After=network-online.target remote-fs.target nss-user-lookup.target"]
                    .map(Into::into),
            );
        }
        lines.extend(
            ["", "[Service]", &format!("ExecStart={}", command.join(" ")), "ExecReload=kill -HUP $MAINPID"]
                .map(Into::into),
        );
        lines
            .extend(variables.iter().map(|(name, value)| format!("Environment={}", quote(&format!("{name}={value}")))));
        lines
            .extend((!self.secrets.is_empty()).then(|| format!("EnvironmentFile={}", secrets_file.replace('%', "%%"))));
        lines.extend(["Restart=on-failure", "RestartSec=2"].map(Into::into));
        if self.kind != "server" {
            lines.extend(FOR_JOBS.lines().map(Into::into));
        }
        let target = if is_system { "multi-user" } else { "default" };
        lines.extend(["", "[Install]", &format!("WantedBy={target}.target"), ""].map(Into::into));
        lines.join("\n")
    }

    pub(super) fn secrets_text(&self) -> String {
        let line = |(name, value): &(&str, String)| {
            format!("{name}=\"{}\"\n", value.replace('\\', r"\\").replace('"', "\\\""))
        };
        self.secrets.iter().map(line).collect()
    }
}

const FOR_JOBS: &str = "\
# A stop or a restart ends only the main process, and leaves the jobs running.
KillMode=process
# A job that runs out of memory does not stop the unit.
OOMPolicy=continue
# Each job gets a cgroup under the unit's.
Delegate=yes
TasksMax=infinity
# Each job gets the limit of its submitter, up to this. RDMA needs far more than the default.
LimitMEMLOCK=infinity";

fn quote(word: &str) -> String {
    let word = word.replace('%', "%%");
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./=:,@+%".contains(c)) {
        return word;
    }
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
