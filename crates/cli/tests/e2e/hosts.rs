//! A server and two agents on hosts that share nothing but a cable, over TLS.

use trainyard_scratch_postgres::Postgres;

use crate::yard::{Host, Lab, Node, Yard, assert_contains, is_alive, outcome, text, until};

const URL: &str = "https://head:7070";
/// A megabyte of log and a metric come after the hold, and an exit code that nothing else would give.
const FINALE: &str = "echo ran >>runs; seq 200000; echo step 7 loss=0.25; exit 7";

struct ThreeHosts {
    nodes: [Node; 2],
    lab: Lab,
    hosts: [Host; 3],
}

impl ThreeHosts {
    fn new(database: &str) -> Self {
        let hosts = [("head", 0), ("a", 1), ("b", 1)].map(|(name, gpus)| Host::new(name, gpus));
        let lab = Lab::on(hosts[0].with(&[("TRAINYARD_DATABASE", database)]), "0.0.0.0:7070");
        let nodes = [(1, "a"), (2, "b")].map(|(at, name)| {
            hosts[0].link(&hosts[usize::from(at)], at);
            lab.join_from(&hosts[usize::from(at)], URL, name, &[])
        });
        Self { nodes, lab, hosts }
    }

    /// ada's shell on host b.
    fn ada(&self) -> Yard {
        self.hosts[2].bash(&format!("mkdir /etc/trainyard; echo 'url = \"{URL}\"' >/etc/trainyard/config.toml")).ok();
        self.hosts[2].user("ada").with(&[("TRAINYARD_TOKEN", &self.lab.token("ada", "user"))])
    }

    /// A job on a that could run on b. Its first line has arrived.
    fn hold_on_a(&self) -> String {
        self.lab.ok(&["node", "drain", "b"]);
        let id = self.lab.running("job", &self.lab.anywhere(&["--setup", "echo before"]), FINALE);
        self.lab.ok(&["node", "resume", "b"]);
        until("the first line", || (self.lab.ok(&["logs", &id]) == "before\n").then_some(()));
        id
    }

    fn let_it_end(&self) {
        self.lab.release("job");
        until("the job to end", || (!is_alive(self.lab.pid("job.pid"))).then_some(()));
    }

    #[track_caller]
    fn assert_nothing_was_lost(&self, id: &str) {
        let job = self.lab.finished(id);
        assert_eq!((outcome(&job).as_str(), text(&job["node"]), &job["attempt"]), ("failed exit 7", "a", &1.into()));
        let expected = self.lab.bash("echo before; seq 200000; echo step 7 loss=0.25").ok();
        assert!(self.lab.ok(&["logs", "--raw", id]) == expected, "the log is not whole");
        assert_eq!(
            (self.lab.written("runs").as_str(), &self.lab.json(&["metrics", id])["loss"][0]["value"]),
            ("ran\n", &0.25.into())
        );
        self.lab.output(&self.lab.submit(&["--clean-env", "--node", "a"], "true"));
    }
}

#[test]
#[ignore = "needs root"]
fn jobs_run_on_both_nodes_and_their_logs_metrics_and_files_reach_a_client_elsewhere() {
    let three = ThreeHosts::new("");
    let ada = three.ada();
    let work = three.lab.work.display();
    let line = format!(
        "echo $(id -un) on $(hostname); echo step 1/2 loss=0.5; echo '{{\"step\": 1, \"acc\": 0.75}}' >>$TRAINYARD_METRICS_FILE
        until [ -e {work}/all.go ]; do sleep .02; done; mkdir deep; head -c 5M /dev/urandom >deep/model; sha256sum <deep/model"
    );
    let ids = [(); 2].map(|()| ada.submit(&["--clean-env", "--env", &format!("YARD={work}")], &line));
    let followers = ids.each_ref().map(|id| ada.start(&["logs", "-f", id]));
    for ((id, follower), host) in ids.iter().zip(&followers).zip(["a", "b"]) {
        follower.until_printed(&format!("ada on {host}\n"));
        assert_eq!(ada.until_step(id, 1)["state"], "running");
        until("live metrics", || (ada.json(&["metrics", id])["acc"][0]["value"] == 0.75).then_some(()));
    }

    three.lab.release("all");
    for (id, follower) in ids.iter().zip(followers) {
        let log = follower.finish().ok();
        assert_eq!(ada.ok(&["get", id, "--to", id]), format!("{id}/deep/model\n"));
        let hash = ada.bash(&format!("sha256sum <{id}/deep/model")).ok();
        assert_contains(&log, &hash);
        assert_contains(&hash, text(&ada.json(&["artifacts", id])[0]["sha256"]));
    }
    let on_a = format!("test -e {}", text(&ada.job(&ids[0])["output_dir"]));
    assert_eq!(three.hosts.each_ref().map(|host| host.bash(&on_a).code), [Some(1), Some(0), Some(1)]);
}

#[test]
#[ignore = "needs root"]
fn a_job_from_a_shell_runs_on_its_host_or_where_the_filesystem_is_the_same() {
    let mut three = ThreeHosts::new("");
    let ada = three.ada();
    assert_eq!(ada.ok(&["run", "--shell", "hostname; echo ${TRAINYARD_TOKEN-none}"]), "b\nnone\n");
    let bound = ada.submit(&["--node", "a"], "hostname");
    assert_eq!(ada.until_waiting(&bound, "a does not declare the same [node] filesystem"), "no_node");
    let from_head = three.lab.submit(&[], "hostname");
    three.lab.until_waiting(&from_head, "--clean-env");

    for at in [1, 2] {
        let declare = r#"mkdir -p /etc/trainyard; printf '[node]\nfilesystem = "nfs"' >>/etc/trainyard/config.toml"#;
        three.hosts[at].bash(declare).ok();
        three.nodes[at - 1].restart();
    }
    assert_eq!(ada.output(&bound), "a\n");
    assert_eq!(three.lab.job(&from_head)["state"], "queued");

    let stranger = ada.with(&[("TRAINYARD_TOKEN", &three.lab.token("eve", "user"))]);
    let refused = stranger.finished(&stranger.submit(&["--clean-env", "--node", "a"], "true"));
    assert_eq!(refused["failure"]["summary"], "there is no Unix user eve on a");
}

#[test]
#[ignore = "needs root"]
fn only_the_pinned_certificate_or_one_that_an_authority_has_signed_is_trusted() {
    let mut three = ThreeHosts::new("");
    let ada = three.ada();
    assert_contains(&ada.with(&[("TRAINYARD_TOKEN", "")]).run(&["ls"]).fails(1), "set TRAINYARD_TOKEN");
    assert_contains(&ada.with(&[("TRAINYARD_URL", "http://head:7070")]).run(&["ls"]).fails(1), "write https://");
    assert_contains(&ada.bash("curl -s http://head:7070/healthz").ok(), "this address speaks TLS");
    let certificate = three.lab.bash("openssl x509 -in ~/.local/state/trainyard/tls.pem").ok();
    let curl = format!(
        r#"echo '{certificate}' >cert; curl -s --cacert cert -H "Authorization: Bearer $TRAINYARD_TOKEN" {URL}/v1/whoami"#
    );
    assert_contains(&ada.bash(&curl).ok(), r#""user":"ada""#);

    let sign = r#"key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.pem
        openssl req -x509 $key -subj /CN=head -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=DNS:head -addext basicConstraints=CA:FALSE
        mkdir /etc/trainyard; printf '[server]\ntls_cert = "%s/cert.pem"\ntls_key = "%s/key.pem"' $PWD $PWD >/etc/trainyard/config.toml"#;
    three.lab.bash(sign).ok();
    three.lab.restart();
    assert_contains(&ada.run(&["ls"]).fails(1), "its certificate is not the one that the token pins");
    three.nodes[0].agent.until_printed("is not the one that the token pins");

    let ada = ada.with(&[("SSL_CERT_FILE", three.lab.work.join("ca.pem").to_str().unwrap())]);
    let unpinned = ada.with(&[("TRAINYARD_TOKEN", &three.lab.token("bob", "user"))]);
    assert_eq!([&ada, &unpinned].map(|client| client.ids(&[]).len()), [0, 0]);
    assert_contains(
        &unpinned.with(&[("TRAINYARD_URL", "https://10.77.2.1:7070")]).run(&["ls"]).fails(1),
        "not valid for name",
    );

    let own_authority = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=head -addext subjectAltName=DNS:head -keyout key.pem -out cert.pem";
    three.lab.bash(own_authority).ok();
    three.lab.restart();
    assert_contains(&unpinned.run(&["ls"]).fails(1), "SSL_CERT_FILE");
    unpinned.with(&[("SSL_CERT_FILE", three.lab.work.join("cert.pem").to_str().unwrap())]).ok(&["ls"]);
}

#[test]
#[ignore = "needs root"]
fn a_job_that_ends_while_its_node_is_cut_off_runs_nowhere_else_and_arrives_whole() {
    let three = ThreeHosts::new("");
    let id = three.hold_on_a();
    three.hosts[1].cut_off();
    three.let_it_end();
    three.lab.until_node("a", "unreachable");
    assert_eq!(three.lab.until_warnings(&id, &["node"])["state"], "running");
    assert_eq!(three.lab.ok(&["run", "--clean-env", "--", "hostname"]), "b\n");
    assert_contains(&three.lab.run(&["get", &id]).fails(1), "on a, which is unreachable");
    three.hosts[1].heal();
    three.assert_nothing_was_lost(&id);
}

#[test]
#[ignore = "needs root"]
fn so_does_one_that_ends_while_the_server_is_dead() {
    let mut three = ThreeHosts::new("");
    let id = three.hold_on_a();
    let follower =
        three.ada().with(&[("TRAINYARD_TOKEN", &three.lab.token("boss", "viewer"))]).start(&["logs", "-f", &id]);
    follower.until_printed("before");
    three.lab.server.kill();
    three.let_it_end();
    three.lab.restart();
    three.assert_nothing_was_lost(&id);
    assert!(follower.finish().ok() == three.lab.ok(&["logs", &id]));
}

#[test]
#[ignore = "needs root"]
fn so_does_one_that_ends_while_its_agent_is_dead() {
    let mut three = ThreeHosts::new("");
    let id = three.hold_on_a();
    three.nodes[0].agent.kill();
    three.let_it_end();
    three.lab.until_node("a", "unreachable");
    assert_eq!(three.lab.job(&id)["state"], "running");
    three.nodes[0].restart();
    three.assert_nothing_was_lost(&id);
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn so_does_one_that_ends_while_postgres_is_down() {
    let postgres = Postgres::create();
    // Its socket can be reached from any network namespace.
    let url = format!("postgres:///postgres?user=postgres&port={}&host={}", postgres.port, postgres.folder().display());
    let three = ThreeHosts::new(&url);
    let id = three.hold_on_a();
    postgres.stop();
    assert_contains(&three.lab.run(&["submit", "--clean-env", "--", "true"]).fails(1), "the database is unreachable");
    three.let_it_end();
    three.nodes[0].agent.until_printed("the database is unreachable");
    postgres.start();
    until("the server to resume", || (three.lab.run(&["ls"]).code == Some(0)).then_some(()));
    three.assert_nothing_was_lost(&id);
    assert_eq!((three.lab.ids(&[]), three.lab.daemon_pid()), (vec![1, 2], three.lab.server.pid()));
}
