//! Data sets from a real S3 server, in a network namespace that has only loopback.

use crate::yard::{Host, Running, Yard, assert_contains, repository, until, words};

const SERVER: &str = r#"ip link set lo up; mkdir ../weed
echo '{"identities":[{"name":"t","credentials":[{"accessKey":"key","secretKey":"secret"}],"actions":["Admin","Read","Write","List"]}]}' >../s3.json
exec "$WEED" -logdir=../weed server -dir=../weed -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -s3 \
    -s3.port=18753 -s3.port.iceberg=0 -s3.config=../s3.json -master.volumeSizeLimitMB=64 -volume.max=32"#;
const PUT: &str = r#"put() { curl -fsS --aws-sigv4 aws:amz:us-east-1:s3 -u key:secret -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' \
    -X PUT "${@:2}" "$AWS_ENDPOINT_URL/$1"; };"#;

#[test]
#[ignore = "needs root and SeaweedFS"]
fn a_prefix_or_an_object_becomes_the_same_data_set_as_its_files_would() {
    let weed = std::env::var("TRAINYARD_TEST_WEED").unwrap();
    let host = Host::new("box", 0);
    let shell = host.with(&[
        ("WEED", &weed),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:18753"),
        ("AWS_ACCESS_KEY_ID", "key"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
        ("AWS_DEFAULT_REGION", "us-east-1"),
    ]);
    let _server = Running::start(shell.program("bash").args(["-ec", SERVER]));
    shell.bash("mkdir -p set/in; head -c 9M /dev/urandom >set/big; echo 1 >'set/in/a é'; touch set/none").ok();
    until("S3 to take an object", || {
        (shell.bash(&format!("{PUT} put lab || true; put lab/v10/other -T set/big")).code == Some(0)).then_some(())
    });
    shell.bash(&format!("{PUT} put lab/v1/in/; put lab/v1/big -T set/big; put lab/v1/none -T set/none; put lab/v1/in/a%20%C3%A9 -T set/in/a*")).ok();

    let from_s3 = shell.ok(&["data", "add", "set", "s3://lab/v1/"]);
    assert_eq!(
        shell.ok(&[
            "run",
            "--data",
            "set",
            "--shell",
            "diff -r set {{set}}; env | grep -c AWS_SECRET || true",
            "--clean-env",
            "--cwd",
            "."
        ]),
        "0\n"
    );
    assert_eq!(
        [shell.ok(&["data", "add", "set", "set"]), shell.ok(&["data", "add", "set", "s3://lab/v1"])],
        [from_s3.as_str(); 2]
    );
    assert_eq!(shell.ok(&["data", "add", "one", "s3://lab/v1/big"]), shell.ok(&["data", "add", "one", "set/big"]));

    assert_contains(&shell.run(&["data", "add", "x", "s3://lab/v2"]).fails(2), "there is nothing at s3://lab/v2");
    let refusal = shell.with(&[("AWS_SECRET_ACCESS_KEY", "wrong")]).run(&["data", "add", "x", "s3://lab/v1"]).fails(1);
    assert_contains(&refusal, "SignatureDoesNotMatch");
}

#[test]
fn a_bucket_in_another_region_is_followed_and_a_key_that_is_no_path_is_named() {
    let yard = Yard::without_gpus();
    let server =
        Running::start(yard.program("python3").arg(repository().join("crates/cli/tests/scripts/regional_s3.py")));
    let url = server.line_with("http://");
    let shell = yard.with(&[
        ("AWS_ENDPOINT_URL", url.trim()),
        ("AWS_ACCESS_KEY_ID", "key"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
    ]);
    yard.write("set/a", "a\n");
    assert_eq!(shell.ok(&words("data add set s3://lab/v1")), shell.ok(&words("data add set set")));
    assert_contains(&shell.run(&words("data add x s3://odd/v1")).fails(1), r#"the key "v1//a" has two slashes"#);
    assert_contains(&shell.run(&words("data add x s3://lab/v1//a")).fails(2), r#"the key "v1//a" has two slashes"#);
}
