//! Tokens and roles.

use std::collections::BTreeSet;
use std::io::{Read, Write};

use serde_json::json;

use trainyard_model::sync::PROTOCOL;

use crate::yard::{Lab, Yard, assert_contains, exchange, text};

/// Who gets in, of: admin, the owner of job 1, another user, viewer, node.
const ROUTES: [(&str, &str); 57] = [
    ("GET /v1/whoami", "aouvn"),
    ("GET /v1/daemon", "aouv-"),
    ("POST /v1/daemon/freeze", "-----"),
    ("GET /v1/jobs", "aouv-"),
    ("POST /v1/jobs", "aou--"),
    ("POST /v1/jobs/cancel", "ao---"),
    ("POST /v1/sweeps", "aou--"),
    ("GET /v1/sweeps/{id}", "aouv-"),
    ("POST /v1/jobs/hold", "ao---"),
    ("POST /v1/jobs/requeue", "ao---"),
    ("POST /v1/jobs/release", "ao---"),
    ("POST /v1/jobs/edit", "ao---"),
    ("POST /v1/compare", "aouv-"),
    ("GET /v1/events", "aouv-"),
    ("GET /v1/recipes", "aouv-"),
    ("GET /v1/recipes/{name}", "aouv-"),
    ("GET /metrics", "aouv-"),
    ("GET /openapi.json", "aouv-"),
    ("GET /v1/usage", "aouv-"),
    ("GET /v1/jobs/{id}/why", "aouv-"),
    ("GET /v1/jobs/{id}", "aouv-"),
    ("POST /v1/jobs/{id}/cancel", "ao---"),
    ("GET /v1/jobs/{id}/log", "ao-v-"),
    ("GET /v1/jobs/{id}/log/lines", "ao-v-"),
    ("GET /v1/jobs/{id}/gpu", "ao-v-"),
    ("GET /v1/jobs/{id}/log/times", "ao-v-"),
    ("GET /v1/jobs/{id}/metrics", "ao-v-"),
    ("GET /v1/jobs/{id}/metrics/points", "ao-v-"),
    ("GET /v1/jobs/{id}/artifacts", "ao-v-"),
    ("GET /v1/jobs/{id}/artifacts/file", "ao-v-"),
    ("GET /v1/jobs/{id}/artifacts/rest", "ao-v-"),
    ("GET /v1/jobs/{id}/manifest", "ao-v-"),
    ("GET /v1/jobs/{id}/diff", "ao-v-"),
    ("POST /v1/jobs/{id}/verify", "ao-v-"),
    ("POST /v1/jobs/{id}/rerun", "-o---"),
    ("POST /v1/jobs/{id}/resume", "-o---"),
    ("POST /v1/jobs/{id}/content", "ao-v-"),
    ("POST /v1/content", "aou--"),
    ("POST /v1/content/missing", "aou--"),
    ("GET /v1/data", "aouv-"),
    ("POST /v1/data", "aou--"),
    ("POST /v1/data/{name}/remove", "aou--"),
    ("POST /v1/prune", "aou--"),
    ("GET /v1/gpus", "aouv-"),
    ("GET /v1/nodes", "aouv-"),
    ("GET /v1/nodes/{name}", "aouv-"),
    ("POST /v1/nodes/{name}/drain", "a----"),
    ("POST /v1/nodes/{name}/resume", "a----"),
    ("POST /v1/nodes/{name}/stop", "a----"),
    ("POST /v1/nodes/{name}/remove", "a----"),
    ("POST /v1/nodes/{name}/set", "a----"),
    ("GET /v1/tokens", "a----"),
    ("POST /v1/tokens", "a----"),
    ("POST /v1/tokens/{name}/revoke", "a----"),
    ("POST /v1/agent/sync", "----n"),
    ("POST /v1/agent/attempts/{id}", "----n"),
    ("POST /v1/agent/errands/{id}", "----n"),
];

#[test]
fn every_route_lets_in_exactly_its_roles_and_nobody_without_a_token() {
    let tested: BTreeSet<_> = ROUTES.iter().map(|(route, _)| route.to_string()).collect();
    assert_eq!(tested, trainyard_server::routes().into_iter().collect());

    let lab = Lab::new();
    let callers = [('a', "admin"), ('o', "user"), ('u', "user"), ('v', "viewer"), ('n', "node")];
    let tokens = callers.map(|(name, role)| (name, lab.token(&name.to_string(), role)));
    let revoked = lab.token("old", "admin");
    lab.ok(&["token", "revoke", "old"]);
    lab.client(&tokens[1].1).submit(&[], "true");

    for (route, expected) in ROUTES {
        let query = [("points", "?name=loss"), ("file", "?path=/x"), ("events", "?job=9"), ("diff", "?to=1")]
            .iter()
            .find(|(end, _)| route.ends_with(end))
            .map_or("", |it| it.1);
        let request = route.replace("{id}", "1").replace("{name}", "x") + query;
        let body = match route.strip_prefix("POST /v1/jobs/") {
            Some("cancel" | "hold" | "release" | "requeue") => r#"{"jobs": ["1"]}"#,
            Some("edit") => r#"{"jobs": [1], "priority": 1}"#,
            _ => "",
        };
        let entry = |(name, token): &(char, String)| match lab.request(token, &request, body).0 {
            403 => '-',
            200..300 | 400 | 404 => *name,
            // The job has no checkpoint.
            409 if route.ends_with("/resume") => *name,
            _ => '?',
        };
        assert_eq!(tokens.iter().map(entry).collect::<String>(), expected, "{route}");

        let made_up = format!("ty_{}", "0".repeat(32));
        let strangers = ["", "nonsense", &made_up, &revoked].map(|token| lab.request(token, &request, body).0);
        assert_eq!((exchange(lab.connect(), &request, body).0, strangers), (401, [401; 4]), "{route}");
    }
    assert_eq!(["GET /healthz", "GET /other"].map(|request| exchange(lab.connect(), request, "").0), [200, 401]);
}

#[test]
fn a_token_is_shown_once_and_stored_only_as_a_hash() {
    let lab = Lab::new();
    let token = lab.ok(&["token", "create", "laptop", "--role", "user", "--user", "ada"]);
    let ada = lab.client(token.trim());
    let job = ada.job(&ada.submit(&[], "true"));
    assert_eq!((text(&job["owner"]), text(&job["history"][0]["token"])), ("ada", "laptop"));
    assert_contains(&ada.ok(&["show", "1"]), "ada (token laptop): submit");
    assert_eq!(lab.json(&["token", "ls"])[0]["user"], "ada");

    let secret = token.split('_').nth(1).unwrap();
    assert_eq!(lab.bash(&format!(r#"grep -rl {secret} "$TRAINYARD_HOME""#)).code, Some(1));
    assert!(!lab.ok(&["token", "ls", "--json"]).contains(secret));

    assert_contains(&lab.run(&["token", "create", "laptop", "--role", "admin"]).fails(1), "already");
    assert_contains(&lab.run(&["token", "create", "../x", "--role", "user"]).fails(2), "is not a name");
    assert_contains(&lab.run(&["token", "create", "n", "--role", "node", "--user", "ada"]).fails(2), "has no user");
    assert_contains(&lab.run(&["token", "revoke", "other"]).fails(2), "no token named other");
    assert_contains(&lab.client(&token[..50]).run(&["ls"]).fails(2), "TRAINYARD_TOKEN: this is not a whole token");
}

#[test]
fn revoking_ends_a_wait_and_an_agent_at_once_and_lasts() {
    let mut lab = Lab::new();
    let node = lab.join("a", 1, &[]);
    let token = lab.token("boss", "admin");
    let id = lab.running("a", &lab.anywhere(&["--setup", "echo up"]), "");
    let follower = lab.client(&token).start(&["logs", "-f", &id]);
    follower.until_printed("up");

    // The first answer shows that the server has both requests.
    let mut waiting = lab.connect();
    let head = format!("HTTP/1.1\r\nAuthorization: Bearer {token}\r\n\r\n");
    write!(waiting, "GET /v1/whoami {head}GET /v1/jobs/{id}?wait=1h {head}").unwrap();
    waiting.read_exact(&mut [0]).unwrap();

    lab.client(&token).ok(&["token", "revoke", "boss"]);
    waiting.read_to_end(&mut Vec::new()).unwrap();
    lab.ok(&["token", "revoke", "a"]);
    assert_contains(&follower.finish().stderr, "revoked");
    assert_contains(&node.agent.finish().fails(1), "revoked, or is another server's; any running jobs go on");
    lab.restart();
    assert_contains(&lab.client(&token).run(&["ls"]).fails(1), "revoked");
}

#[test]
fn a_nodes_token_works_only_as_that_node() {
    let lab = Lab::new();
    let a = lab.join("a", 1, &[]);
    let b = lab.token("b", "node");
    let agent = |token: &str| {
        Yard::without_gpus().with(&[("TRAINYARD_TOKEN", token)]).run(&["agent", "--server", &lab.url(), "--name", "a"])
    };
    assert_contains(&agent(&b).fails(2), "this is the token of node b, not of a");
    assert_contains(&agent(&lab.token("boss", "admin")).fails(2), "an agent needs one from");

    let id = lab.running("a", &lab.anywhere(&[]), "");
    let upload =
        format!("POST /v1/agent/attempts/{}\nTrainyard-Protocol: {PROTOCOL}", text(&lab.job(&id)["attempts"][0]["id"]));
    assert_eq!(lab.request(&b, &upload, "log 0 6\nforged").0, 404);
    assert_eq!([("../x 0 1\nx"), ""].map(|body| lab.request(&a.token, &upload, body).0), [400, 200]);

    let node = json!({
        "name": "a", "host": "b", "version": "", "work_id": "", "boot_id": "", "gpus": {"known": []}, "outputs": "/",
        "settings": {"labels": [], "max_parallel": 1, "foreign_vram": "1G", "foreign_cooldown": "0s"},
        "cores": 1, "memory": "1G",
    });
    let report =
        json!({"stamp": {"run": 1, "sequence": 1}, "report": {"node": node, "attempts": [], "node_tasks": []}});
    let (status, answer) =
        lab.request(&b, &format!("POST /v1/agent/sync\nTrainyard-Protocol: {PROTOCOL}"), &report.to_string());
    assert_eq!(status, 403, "{answer}");
    lab.release("a");
    assert_eq!(lab.output(&id), "");
}

#[test]
fn a_name_means_your_own_latest_job_and_wait_all_your_own_jobs() {
    let lab = Lab::new();
    let [ada, bob] = ["ada", "bob"].map(|name| lab.client(&lab.token(name, "user")));
    let [hers, _] = [&ada, &bob].map(|user| user.submit(&["--name", "train"], "true"));
    assert_eq!(ada.run(&["cancel", "@train"]).stderr, format!("job {hers} is cancelled\n"));
    assert_eq!(ada.run(&["wait", "--all"]).stderr, "waiting for 0 jobs\n");
}
