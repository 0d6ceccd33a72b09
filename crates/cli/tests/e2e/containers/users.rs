use serde_json::json;

use super::{BUSYBOX, PYTHON, Podman, containers, flags};
use crate::hangs::who_hangs;
use crate::yard::{assert_contains, outcome, text, warning};

#[test]
#[ignore = "needs root and podman"]
fn rootless_podman_runs_cancels_and_builds_and_one_jobs_end_spares_the_others() {
    let host = Podman::new("box", 0);
    let ada = host.user("ada");
    host.bash("echo ada:200000:65536 | tee /etc/subuid >/etc/subgid").ok();
    host.import(&ada, &["bb", "py"]);
    // So that it is a job's podman that starts the process which all her containers share.
    ada.bash("podman system migrate").ok();
    let first = ada.running("first", &flags(BUSYBOX, ""), "touch mine");
    let second = ada.running("second", &flags(BUSYBOX, ""), "");
    ada.release("first");
    assert_eq!(ada.finished(&first)["warnings"].as_array().unwrap().len(), 1);
    assert_eq!(ada.bash("stat -c %U mine").ok(), "ada\n");
    ada.ok(&["cancel", &second]);
    assert_eq!((outcome(&ada.finished(&second)), containers(&ada)), ("cancelled 143".to_owned(), String::new()));

    assert_eq!(who_hangs(&ada, &flags(PYTHON, ""), "RANK=1 python3 train.py", 1), "rank 1");

    let given_away = ada.submit(&flags(BUSYBOX, ""), "cd {{output_dir}}; mkdir in; touch in/file; chown -R 7 in");
    ada.output(&given_away);
    let folder = ada.output_dir(&given_away);
    ada.ok(&["prune", &given_away]);
    ada.bash(&format!("test ! -e {}", folder.display())).ok();

    ada.project("p");
    assert_eq!(
        ada.last_line(&ada.cd("p").submit(&flags(PYTHON, "--snapshot --install-deps"), "python3 train.py")),
        "tiny 1.0"
    );
    let limited =
        ada.finished(&ada.submit(&flags(BUSYBOX, "--memory 64M"), "x=a; for n in $(seq 27); do x=$x$x; done"));
    // Whether it can be depends on the host's cgroups. It must not pass in silence.
    assert!(outcome(&limited) == "failed host_oom 137" || !warning(&limited, "not_enforced").is_empty(), "{limited:#}");
}

#[test]
#[ignore = "needs root and podman"]
fn on_a_root_agent_a_users_container_has_no_more_rights_than_the_user() {
    let host = Podman::new("box", 0);
    let ada = host.user("ada");
    host.bash(r#""$TY" daemon start --shared; umask 077; echo hush >/run/secret; mkdir /run/shut; install -m 644 /run/secret /run/shut"#).ok();
    let absent = ada.finished(&ada.submit(&flags(BUSYBOX, ""), "true"));
    assert_contains(text(&absent["failure"]["summary"]), "ada's podman on this node lacks the image");
    host.import(&ada, &["bb"]);

    let line = "cat /mnt/secret; touch /mnt/planted; mknod {{output_dir}}/disk b 8 0; echo 1 >{{output_dir}}/model; chown 0:0 {{output_dir}}/model";
    let id = ada.submit(&flags(BUSYBOX, "--snapshot --mount /run:/mnt"), line);
    assert_eq!(
        ada.output(&id).lines().filter(|line| line.ends_with("denied") || line.ends_with("not permitted")).count(),
        3
    );
    assert_eq!(ada.bash(&format!("stat -c %U {}/*", ada.output_dir(&id).display())).ok(), "ada\nada\n");
    let job = ada.finished(&ada.submit(&flags(BUSYBOX, "--mount /run/shut/secret:/secret"), "cat /secret"));
    assert_contains(text(&job["failure"]["summary"]), "cannot mount /run/shut/secret: Permission denied");
    let hungry = ada.submit(&flags(BUSYBOX, "--memory 128M"), "x=a; for n in $(seq 29); do x=$x$x; done");
    assert_eq!(outcome(&ada.finished(&hungry)), "failed host_oom 137");
    assert_eq!([containers(&host), containers(&ada)], ["", ""]);
}

#[test]
#[ignore = "needs root and podman"]
fn doctor_finds_a_user_without_subordinate_ids_and_cards_without_cdi() {
    let podman = Podman::new("box", 2);
    podman.assert_finding("podman", "warning", "CDI has no device for GPU 0, 1");
    let spec = |cards: usize| {
        let devices: Vec<_> = podman.cards[..cards].iter().map(|card| json!({ "name": card.uuid })).collect();
        let spec = json!({ "cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices });
        podman.bash(&format!("echo '{spec}' >/etc/cdi/nvidia.json")).ok();
    };
    spec(1);
    podman.assert_finding("podman", "warning", "CDI has no device for GPU 1,");
    spec(2);
    podman.assert_finding("podman", "ok", "as root");
    podman.bash("echo ada:200000:65536 | tee /etc/subuid >/etc/subgid").ok();
    podman.user("ada").assert_finding("podman", "ok", "rootless");
    podman.user("bob").assert_finding("podman", "warning", "/etc/subuid");
    podman.assert_finding("uv", "ok", "uv 0.");
}
