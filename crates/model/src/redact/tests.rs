use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::spec::{Draft, FieldErrors, Placeholders};
use crate::{WaitKind, WaitReason};

const RANDOM: &str = "q7Lw2Zr9Xk4Tn8Vb3Hs6Jd1Mf5Gc0PyAeU";

fn spec(keys: Value) -> Spec {
    let mut errors = FieldErrors::default();
    let draft = Draft::read(serde_json::from_value(keys).unwrap(), &mut errors);
    errors.or(draft).unwrap().resolve().unwrap()
}

fn redactor(spec: &Spec) -> Redactor {
    Redactor::new(spec, Inherited::default())
}

/// What its first job is shown to run.
fn shown(keys: Value) -> String {
    let spec = spec(keys);
    let redacted = redactor(&spec).redact(spec.member(0)).into_inner();
    match Placeholders::default().show(redacted).program {
        Program::Command(argv) => argv.join(" "),
        Program::Shell(line) => line,
    }
}

fn as_command_and_as_line(line: &str) -> [String; 2] {
    [shown(json!({ "command": line.split(' ').collect::<Vec<_>>() })), shown(json!({ "shell": line }))]
}

#[test]
fn a_value_is_hidden_by_the_name_before_it() {
    let lines = [
        "t --hf_token § --lr 1",
        "t --hf-token=§",
        "t --token §",
        "t --hubToken §",
        "t wandb.api_key=§ lr=1",
        "t ++logger.wandb.key=§",
        "t --apikey §",
        "t --db-password §",
        "t --client_secret §",
        "env HF_TOKEN=§ python t.py",
        "env AWS_ACCESS_KEY_ID=§ PGPASSWORD=§ t",
        "curl https://x.org/a?b=1&access_token=§",
        "curl -u ada:§ x.org",
        "t postgres://ada:§@db:5432/x",
    ];
    for line in lines {
        let expected = line.replace('§', HIDDEN);
        assert_eq!(as_command_and_as_line(&line.replace('§', "opensesame")), [expected.clone(), expected]);
    }
}

#[test]
fn a_value_in_a_shell_line_is_hidden_up_to_its_end() {
    let lines = [
        ("export HF_TOKEN='§'; t", "open sesame; now"),
        ("t --password \"§\" | tee log", "a'b"),
        ("t --token \\\n  §&& t", "opensesame"),
        ("curl -H 'Authorization: Bearer §' x", "opensesame"),
        ("curl -H \"X-Api-Key: §\" x", "opensesame"),
        (r#"t --config '{"api_key": "§", "lr": 1}'"#, "opensesame"),
        (r#"t --config "{\"api_key\": \"§\"}""#, "opensesame"),
        ("t --password §", "1234"),
        ("t --password §", "/Tr0ub4dor-3"),
        ("t --password '§' -v", r"it'\''s-secret"),
        ("t --password § -v", r"hunter\ 22"),
        ("t --pass §", "hunter22x"),
        ("t --use_auth_token §", "ZZq8secretvalue9"),
        ("t --model_args pretrained=x,token=§,dtype=float", "opensesame"),
        ("t postgres://ada:§@db/x", "pa/ss"),
        ("t --token ${HF_TOKEN:-§}", "open5esame"),
        ("wandb login §", RANDOM),
        ("t --key §", "0f3a9c1e-77b2-4d05-a8e1-93c4b6d2f7a0"),
        ("git clone https://§@example.org/a.git", RANDOM),
    ];
    for (line, secret) in lines {
        assert_eq!(shown(json!({ "shell": line.replace('§', secret) })), line.replace('§', HIDDEN));
    }
    assert_eq!(shown(json!({ "command": ["t", "--password=a b;c", "--token", "d e&f g"] })).matches(HIDDEN).count(), 2);
    assert_eq!(shown(json!({ "command": ["sh", "-c", "TOKEN=opensesame t"] })), "sh -c TOKEN=<hidden> t");
}

#[test]
fn a_well_known_token_is_hidden_anywhere() {
    for prefix in ["hf_", "ghp_", "sk-proj-", "glpat-", "xoxb-12-", "AKIA", "eyJ", "hooks.slack.com/services/T0/"] {
        assert_eq!(Redactor::default().hide(&format!("run-{prefix}{RANDOM} ok")), "run-<hidden> ok");
    }
}

#[test]
fn an_ordinary_command_is_shown_as_it_is() {
    let lines = [
        "t --tokenizer gpt2-large --tokenizer_name=meta-llama/Llama-3.1-8B-Instruct --max_tokens 100000",
        "t --eos_token '<|endoftext|>' --pad_token [PAD] --my_token <extra_id_0> tokenizer.unk_token=unknown",
        "t --placeholder_token cat-toy --initializer_token teapot --class_token person --max_token 100000",
        "t --key_dim 64 --eos_token_id 128009 --token_type wordpiece --num_key_value_heads 8 --keyword banana",
        "t --metric_key eval_loss --sort_key length --key val_top1_acc monitor_key=metrics/mAP50-95",
        "t --state_key model.layer1.0.conv1.weight --object_key data/train-00001-of-00042.parquet",
        "t --api_key /home/ada/keys/wandb --private_key ~/.ssh/id_ed25519 --credentials sa.json --token_file token",
        "t --use_auth_token model=resnet --use_auth_token=True --token --verbose --hf_token null",
        "t --hf_token $HF_TOKEN --api_key ${oc.env:KEY} --password $(cat pw)",
        "t --name hf_resnet50_lr1e3_bs32_seed42 sk-learn-baseline-on-imagenet --forward_pass double",
        "t --rev 5833414a9c0d4e7f8b1a2c3d4e5f60718293a4b5 ssh://ec2-user@example.org/a.git",
        "t --tgt_token fra_Latn --subject_token zwx_person --forward_pass bf16-mixed http://host:8080/@ada",
        "docker run -u 100000:100000 python -u train.py",
    ];
    for line in lines {
        assert_eq!(as_command_and_as_line(line), [line, line]);
    }
    for line in ["KeyError: 'input_ids'", "invalid token: expired", "Missing key: model.layer1", "TOKEN= python3 t"] {
        assert_eq!(Redactor::default().hide(line), line);
    }
}

#[test]
fn a_parameter_is_secret_by_its_type_its_name_or_its_place() {
    let keys = json!({
        "command": ["t", "{{a}}", "{{api_key}}", "--hf_token", "{{b}}", "pg://u:{{c}}@db", "{{token}}", "--sort_key", "{{by}}"],
        "env": { "MY_PASSWORD": "{{d}}" },
        "params": {
            "a": { "type": "secret", "default": "x" }, "api_key": ["opensesame", "opensesame2"], "b": "opensesame4", "c": "z",
            "d": "opensesame3", "token": { "type": "choice", "of": ["pooled"], "default": "pooled" }, "by": "length",
        },
    });
    assert_eq!(
        shown(keys.clone()),
        "t <hidden> <hidden> --hf_token <hidden> pg://u:<hidden>@db pooled --sort_key length"
    );
    let sweep = spec(keys);
    assert!(!json!(redactor(&sweep).redact(sweep)).to_string().contains("sesame"));
}

#[test]
fn a_secret_is_hidden_in_each_form_that_a_job_may_print() {
    let env = json!({
        "DATABASE_URL": "pg://ada:open%20sesame@db/x", "MY_KEY": "hunter-22", "SORT_KEY": "length", "PWD": "/work",
        "SIGNING_KEY": format!("-----BEGIN-----\n{RANDOM}\n-----END-----"), "HF_TOKEN_PATH": "/home/ada/token",
    });
    let origin = Origin { env: serde_json::from_value(env).unwrap(), ..Origin::default() };
    let redactor = Redactor::new(&spec(json!({ "shell": "t" })), Inherited::of(Some(&origin)));
    for secret in ["open%20sesame", "open sesame", "hunter-22", RANDOM] {
        assert_eq!(redactor.hide(&format!("bad é{secret}!")), "bad é<hidden>!");
    }
    assert_eq!(redactor.hide("ada length /work /home/ada/token"), "ada length /work /home/ada/token");
    let cut = redactor.redact(WaitReason::new(WaitKind::Code, format!("git: bad {RANDOM:.9}…")));
    assert_eq!(cut.summary, "git: bad <hidden>…");
}

#[test]
fn a_variable_is_secret_by_any_word_of_its_name() {
    let secrets = [
        ("DB_PASSWORD_PROD", "correcthorse"),
        ("DJANGO_SECRET_KEY_BASE", "correcthorse"),
        ("USE_AUTH_TOKEN", "mysecretvalue"),
        ("API_TOKEN", "839201748392"),
        ("DB_PASSWORD", "$UPERSECRET1"),
    ];
    let knowing = |name: &str, value| redactor(&spec(json!({ "shell": "t", "env": { name: value } })));
    for (name, value) in secrets {
        assert_eq!(knowing(name, value).hide(value), HIDDEN, "{name}");
    }
    assert_eq!(knowing("PGPASSWORD", r"Op@n\1").hide(r"Op%40n%5C1 'Op@n\\1' op@n\1"), "<hidden> '<hidden>' <hidden>");
    assert_eq!(knowing("DATASET_KEY", "cifar-10").hide("cifar-10"), "cifar-10");
}

#[test]
fn a_hidden_value_is_shown_where_only_a_plain_word_can_run() {
    let keys = json!({ "shell": "bash -c \"t --hf_token {{t}}\"", "params": { "t": "opensesame" } });
    assert_eq!(shown(keys), "bash -c \"t --hf_token <hidden>\"");
}

#[test]
fn a_secret_that_a_rerun_replaces_does_not_stay_in_the_name() {
    let keys =
        json!({ "shell": "t {{p}}", "name": "a-{{p}}", "params": { "p": { "type": "secret", "default": "old1" } } });
    let again = spec(keys).with_params([("p".into(), "new2".into())].into()).unwrap();
    assert_eq!(redactor(&again).hide(&again.name), "a-<hidden>");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_known_secret_is_hidden_whatever_stands_around_it(
        parts in prop::collection::vec(prop::sample::select(vec![
            "opensesame", "--token", "password", "-u", "=", ":", " ", "'", "\"", "\\", "é", "://", "@", "{{", "}}", "hf_",
            "Bearer ", "-", RANDOM,
        ]), 0..12),
    ) {
        let redactor = redactor(&spec(json!({ "shell": "t --token opensesame" })));
        let argv = redactor.redact(parts.concat().split("  ").map(str::to_owned).collect::<Vec<_>>());
        prop_assert!(!argv.concat().contains("sesame"));
    }
}
