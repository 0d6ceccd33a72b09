//! Requests that are generated from the OpenAPI document, and answers that are held to it.

use std::time::Duration;

use crate::yard::{Host, Running, Yard, words};

const URL: &str = "http://127.0.0.1:7070";
const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";

fn host() -> Host {
    let host = Host::new("box", 1);
    host.bash("ip link set lo up").ok();
    host
}

/// The stream of events has no end to wait for. `config` is for `schemathesis.toml`.
fn check(host: &Yard, flags: &str, config: &str) {
    host.write("schemathesis.toml", config);
    let header =
        format!("Authorization: Bearer {}", host.ok(&words("token create fuzzer --role admin --user root")).trim());
    let flags = format!(
        "run {URL}/openapi.json --checks {CHECKS} --seed 1 --max-examples 15 --phases coverage,fuzzing --no-shrink \
         --suppress-health-check all --exclude-path /v1/events --no-color {flags}"
    );
    let mut command = host.program(std::env::var("TRAINYARD_TEST_SCHEMATHESIS").unwrap());
    let report =
        Running::start(command.args(words(&flags)).args(["--header", &header])).finish_within(Duration::from_mins(10));
    assert!(report.code == Some(0) && !report.stdout.contains("Authentication failed"), "{}", report.stdout);
}

/// It has no agent, so that nothing runs of what is made up.
#[test]
#[ignore = "needs root and schemathesis"]
fn no_request_gets_a_server_error_or_an_answer_outside_the_schema() {
    let host = host();
    let server = host.start(&words("server --listen 127.0.0.1:7070"));
    server.until_printed("listens on");
    host.submit(&words("--array 1-30"), "true");
    // It would otherwise find its own token in the list, and revoke it.
    let config = "[parameters]\n'query.wait' = '0s'\n\
        [[operations]]\ninclude-path = '/v1/tokens/{name}/revoke'\nparameters = { 'path.name' = 'other' }";
    host.token("other", "user");
    check(&host, "--exclude-path-regex ^/v1/agent/|/freeze$", config);
}

#[test]
#[ignore = "needs root and schemathesis"]
fn what_is_read_of_real_jobs_is_within_the_schema() {
    let host = host();
    host.ok(&words("daemon start --listen 127.0.0.1:7070"));
    host.write("set/a", "a");
    host.ok(&words("data add set set"));
    let line = "echo 'step 1/2 loss=nan acc=0.5' {{n}} | tee {{output_dir}}/m; [ $TRAINYARD_ATTEMPT = 2 ]";
    host.output(
        &host.submit(&words("--snapshot --data set --set n=1 --retries 1 --expect m --track tensorboard"), line),
    );
    host.finished(&host.submit(&[], "false"));
    host.running("a", &[], "");
    host.submit(&words("--array 1-30"), "true");
    let config = "[parameters]\n\"query.wait\" = '0s'\n\"path.id\" = 1\n\"path.name\" = 'box'\n\"query.path\" = 'm'";
    check(&host, r"--include-operation-id-regex ^get_|verify|compare", config);
}
