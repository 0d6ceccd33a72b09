//! The cards, and what the kernel and systemd do for a job or to it.

use std::collections::BTreeMap;

use trainyard_agent::GpuSurvey;
use trainyard_model::Size;
use trainyard_model::card::{Card, Obstacle};
use trainyard_sdk::Home;
use trainyard_supervisor::host;

use super::finding::{CheckOutcome, Diagnosis, DoctorCheck};
use super::tools::run_tool;

pub(super) fn gpus(survey: Result<&GpuSurvey, &String>, home: Option<&Home>) -> Vec<Diagnosis> {
    let check = DoctorCheck("gpus");
    let GpuSurvey { cards, driver, .. } = match survey {
        Ok(survey) => survey,
        Err(problem) => return vec![check.failed(problem, driver_remedy(problem))],
    };
    let mut kinds = BTreeMap::<_, usize>::new();
    for card in cards.iter().filter(|card| !card.is_broken()) {
        *kinds.entry(kind_of(card)).or_default() += 1;
    }
    let mut findings = Vec::new();
    if !kinds.is_empty() {
        let mut words: Vec<_> = kinds.iter().map(|(kind, number)| format!("{number} × {kind}")).collect();
        if let Some(version) = driver {
            words.push(format!("driver {version}"));
        }
        findings.push(check.ok(words.join(", ")));
    }

    if cards.is_empty() {
        findings.push(if host::has_nvidia_card() {
            let remedy = "install its driver, or give this container the card; until then jobs run on the CPU";
            check.warning("an NVIDIA card is on the PCI bus, and no driver offers it", remedy)
        } else {
            check.skipped("this host has no NVIDIA or AMD GPU")
        });
    }
    for card in cards {
        let Some(Obstacle::Broken(problem)) = &card.obstacle else { continue };
        let summary = format!("GPU {} cannot be used: {problem}", card.label());
        let remedy = "`nvidia-smi -q` and `dmesg` may say why; the other cards go on taking jobs";
        findings.push(check.failed(summary, remedy));
    }
    let allowed = home.and_then(|home| home.config.node.gpus.as_deref()).unwrap_or_default();
    for &index in allowed {
        if cards.iter().all(|card| card.index != index) {
            findings.push(check.warning(format!("there is no GPU {index}"), "take it out of [node] gpus"));
        }
    }
    findings
}

fn kind_of(card: &Card) -> String {
    let memory = card.memory_total.map(|bytes| format!(" with {}", Size(bytes)));
    format!("{}{}", card.name.as_deref().unwrap_or("GPU"), memory.unwrap_or_default())
}

fn driver_remedy(problem: &str) -> &'static str {
    if problem.contains("mismatch") {
        "the driver has been upgraded under its running kernel module, so reboot; queued jobs wait for that"
    } else if problem.contains("No such file") {
        "install the driver's libnvidia-ml, or give this container the driver's `utility` capability"
    } else {
        "`nvidia-smi` and `dmesg` may say why, and a reboot often mends it; queued jobs wait for that"
    }
}

pub(super) fn cgroups(home: Option<&Home>) -> Diagnosis {
    let check = DoctorCheck("cgroups");
    if home.is_some_and(|home| home.config.enforce_limits) {
        return match host::can_enforce_limits() {
            Ok(()) => check.ok("jobs are held to their cpus and memory"),
            Err(why) => check
                .with_message(CheckOutcome::Warning, &format!("from this shell, enforce_limits has no effect: {why}")),
        };
    }
    check.ok(if host::has_cgroups() {
        "each job gets one"
    } else {
        "none from this shell, so jobs are followed by descent; under `trainyard service install` each gets one"
    })
}

pub(super) async fn logout() -> Diagnosis {
    let check = DoctorCheck("logout");
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten();
    if std::env::var_os("XDG_SESSION_ID").is_none() {
        return check.skipped("this shell is in no systemd login");
    }
    let settings = run_tool("systemd-analyze", &["cat-config", "systemd/logind.conf"]).await.unwrap_or_default();
    let name = user.map(|user| user.name).unwrap_or_default();
    if logind_kills(&settings, &name) {
        return check.warning(
            "it kills all that this login has started, since logind has KillUserProcesses=yes",
            "have the daemon started by `trainyard service install`, and by no command",
        );
    }
    match host::user_without_lingering() {
        Some(user) => check.warning(
            "the last one deletes your shared memory, which breaks PyTorch's data loaders",
            format!("loginctl enable-linger {user}"),
        ),
        None => check.ok("jobs outlive it"),
    }
}

/// Says whether logind kills the processes of `user` at a logout, by the rules of logind.conf(5).
fn logind_kills(settings: &str, user: &str) -> bool {
    let listed_users =
        |key| -> Vec<_> { values_of(settings, key).into_iter().flat_map(str::split_whitespace).collect() };
    let excludes_root_by_default = values_of(settings, "KillExcludeUsers").is_empty();
    if listed_users("KillExcludeUsers").contains(&user) || (user == "root" && excludes_root_by_default) {
        return false;
    }
    let only = listed_users("KillOnlyUsers");
    if !only.is_empty() {
        return only.contains(&user);
    }
    values_of(settings, "KillUserProcesses").last().is_some_and(|value| ["yes", "true", "on", "1"].contains(value))
}

/// Returns the values that the lines of a systemd config give to `key`, in their order.
fn values_of<'a>(settings: &'a str, key: &str) -> Vec<&'a str> {
    let assignments = settings.lines().filter_map(|line| line.split_once('='));
    assignments.filter(|(name, _)| name.trim() == key).map(|(_, value)| value.trim()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logind_kills_by_its_last_word_and_its_lists() {
        let cases = [
            ("#KillUserProcesses=yes", "ada", false),
            ("KillUserProcesses = yes", "ada", true),
            ("KillUserProcesses=yes\nKillUserProcesses=no", "ada", false),
            ("KillUserProcesses=yes", "root", false),
            ("KillUserProcesses=yes\nKillExcludeUsers=bob ada", "ada", false),
            ("KillOnlyUsers=ada", "ada", true),
            ("KillUserProcesses=yes\nKillOnlyUsers=bob", "ada", false),
        ];
        for (settings, user, expected) in cases {
            assert_eq!(logind_kills(settings, user), expected, "{settings}");
        }
    }
}
