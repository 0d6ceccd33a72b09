//! No secret leaves the queue. Each one that these tests plant begins with [`MARK`], so a cut one is found too.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::yard::{Receiver, Running, Yard, assert_contains, exchange, outcome, repository, text, until, words};

const MARK: &str = "sesa";
const SHAPED: &str = "hf_sesaq7Lw2Zr9Xk4Tn8Vb3Hs6Jd1Mf5Gc0P";

/// Notes what it was given, and then prints all of it in an error that is longer than a summary.
const TRAIN: &str = r#"
given="$* $MY_TOKEN $WANDB_API_KEY ${DATABASE_URL:11:12} $FROM_SETUP"
echo "$given" >given.$TRAINYARD_JOB_ID
env | grep -E '^WANDB_(NAME|TAGS)' >wandb.$TRAINYARD_JOB_ID
echo "step 1/2 loss=0.5"
echo '{"step": 1, "loss": 0.5, "'$MY_TOKEN'": 1}' >$TRAINYARD_METRICS_FILE
until [ -e go ]; do sleep .02; done
for value in $given; do printf '%0494d %s\n' 0 "$value"; done
printf 'RuntimeError: %0221d%s\n' 0 "$MY_TOKEN $given"
exit 1"#;

const JOB: &str = r#"
name = "run-{{pin}}"
command = ["bash", "train.sh", "{{pin}}", "{{swept}}", "--hf_token", "sesa-flag", "--hf-token=sesa-equals",
    "wandb.api_key=sesa-hydra", "SHAPED", "--db=pg://ada:sesa-url@db/x", "--tokenizer", "gpt2-large",
    "--max_tokens", "100000", "--eos_token", "<|endoftext|>", "--metric_key", "eval_loss"]
setup = "export FROM_SETUP=$(HF_TOKEN=sesa-setup printenv HF_TOKEN)"
wait_for = "printf '%0296d%s' 0 $MY_TOKEN; : -H 'Authorization: Bearer sesa-header'; test -e ready"
env = { MY_TOKEN = "sesa-variable", DATABASE_URL = "pg://owner:sesa-in-url0@db/x" }
tag = { api_key = "sesa-tag", note = "SHAPED", study = "lr" }

[params]
pin = { type = "secret", default = "sesa-param" }
swept = { type = "secret", default = ["sesa-first", "sesa-second"] }
"#;

#[track_caller]
fn assert_clean(place: &str, shown: &str) {
    if let Some(at) = shown.find(MARK) {
        let around = shown.floor_char_boundary(at.saturating_sub(200))..shown.ceil_char_boundary(at + 50);
        panic!("a secret in {place}: {}", &shown[around]);
    }
}

/// Someone with a token, at the daemon's address.
struct Reader {
    shell: Yard,
    address: String,
    token: String,
}

impl Reader {
    fn new(yard: &Yard, flags: &str) -> Self {
        let url = text(&yard.json(&words("daemon status"))["url"]).to_owned();
        let token = yard.ok(&words(&format!("token create {flags}"))).trim().to_owned();
        let shell = yard.with(&[("TRAINYARD_URL", &url), ("TRAINYARD_TOKEN", &token)]);
        Self { shell, address: url.replace("http://", ""), token }
    }

    fn request(&self, request: &str, body: &str) -> (u16, String) {
        let request = format!("{request}\nAuthorization: Bearer {}", self.token);
        exchange(TcpStream::connect(&self.address).unwrap(), &request, body)
    }

    /// A refusal is an answer too.
    fn assert_sees_no_secret(&self, id: &str) {
        let of_job = ["show", "why", "manifest", "artifacts", "verify", "metrics", "compare"];
        let of_queue = ["ls", "gpus", "nodes", "usage", "daemon status", "prune --dry-run --older-than 0s"];
        for command in of_job.map(|command| format!("{command} {id}")).into_iter().chain(of_queue.map(Into::into)) {
            for format in ["", "--json"] {
                let done = self.shell.run(&words(&format!("{command} {format}")));
                assert_clean(&command, &(done.stdout + &done.stderr));
            }
        }
        let pages = ["/", "/nodes", "/submit", "/compare?jobs=1-2", "/metrics", "/v1/jobs?recent=true&fold=true"];
        for page in pages.map(Into::into).into_iter().chain([format!("/jobs/{id}"), format!("/jobs/{id}/files")]) {
            let (status, body) = self.request(&format!("GET {page}"), "");
            assert!([200, 403].contains(&status), "{page}: {status}");
            assert_clean(&page, &body);
        }
        assert_contains(&self.request(&format!("GET /v1/jobs?search={MARK}"), "").1, r#""items":[]"#);
    }

    fn events_until(&self, kind: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(std::time::Duration::from_mins(1))).unwrap();
        write!(stream, "GET /v1/events?after=0 HTTP/1.0\r\nAuthorization: Bearer {}\r\n\r\n", self.token).unwrap();
        let events: String =
            BufReader::new(stream).lines().map(Result::unwrap).take_while(|it| !it.contains(kind)).collect();
        assert_contains(&events, "submitted");
        events
    }
}

#[test]
fn a_secret_in_any_place_reaches_its_job_and_no_answer_page_file_message_or_tracker() {
    let yard = Yard::with_gpus(2);
    let recorder = repository().join("crates/cli/tests/scripts/mlflow_recorder.py");
    let mlflow = Running::start(yard.program("python3").arg(recorder).arg("mlflow.txt"));
    let receivers = ["json", "slack", "ntfy"].map(|format| (format, Receiver::answering(200)));
    let channel = |(format, receiver): &(&str, Receiver)| {
        format!("[[notify]]\nformat = '{format}'\nurl = '{}/a'\n", receiver.url)
    };
    yard.configure(&format!(
        "[track.mlflow]\nurl = '{}'\n{}[[notify]]\ncommand = '(env; cat; echo) >>work/told.txt'",
        mlflow.line_with("http://").trim(),
        receivers.iter().map(channel).collect::<String>()
    ));
    yard.ok(&words("daemon start --listen 127.0.0.1:0"));
    let owner = Reader::new(&yard, &format!("own --role user --user {}", yard.bash("id -un").ok()));
    let readers = [owner, Reader::new(&yard, "bob --role user"), Reader::new(&yard, "boss --role admin")];
    let assert_nobody_sees_any = || readers.iter().for_each(|reader| reader.assert_sees_no_secret("1"));

    yard.write("train.sh", TRAIN);
    yard.write("job.toml", JOB.replace("SHAPED", SHAPED));
    let submit = "submit --file job.toml --track mlflow,tensorboard,wandb";
    let shell = yard.with(&[("WANDB_API_KEY", "sesa-inherited")]);
    for flags in ["--dry-run", "--dry-run --json", ""] {
        let done = shell.run(&words(&format!("{submit} {flags}")));
        assert_clean(flags, &done.stderr);
        assert_clean(flags, &done.ok());
    }

    yard.until_waiting("1", "000<hid");
    assert_nobody_sees_any();
    yard.write("ready", "");
    yard.until_step("1", 1);
    assert_contains(&yard.ok(&["gpus"]), "run-<hidden>");
    assert_nobody_sees_any();
    yard.write("go", "");
    assert_eq!(["1", "2"].map(|id| outcome(&yard.finished(id))), ["failed exception 1"; 2]);
    assert_nobody_sees_any();
    assert_clean("wait", &format!("{}{}", yard.run(&words("wait 1 --json")).stdout, yard.run(&words("wait 1")).stderr));
    for reader in &readers {
        assert_clean("the events", &reader.events_until("queue_empty"));
    }

    let ordinary = "--tokenizer gpt2-large --max_tokens 100000 --eos_token <|endoftext|> --metric_key eval_loss";
    let given = format!(
        "sesa-param sesa-first --hf_token sesa-flag --hf-token=sesa-equals wandb.api_key=sesa-hydra {SHAPED} \
         --db=pg://ada:sesa-url@db/x {ordinary} sesa-variable sesa-inherited sesa-in-url0 sesa-setup\n"
    );
    assert_eq!(yard.written("given.1"), given);
    assert_contains(&yard.ok(&words("logs 1")), "sesa-variable");
    assert_contains(&yard.ok(&words("show 1")).replace('\'', ""), ordinary);
    assert_contains(&yard.written("wandb.1"), "WANDB_TAGS=api_key=<hidden>,note=<hidden>,study=lr");

    assert_eq!(yard.ids(&words("--tag api_key=sesa-tag")), [1, 2]);
    assert_eq!(["@run-sesa-param", "@run-<hidden>"].map(|name| yard.ids(&[name])), [[1, 2], [1, 2]]);
    assert_eq!([yard.rerun(&["1"]), yard.rerun(&words("1 --set pin=sesa-anew"))], ["3", "4"]);
    yard.run(&words("wait 3 4"));
    assert_eq!(
        [yard.written("given.3"), yard.written("given.4")],
        [given.clone(), given.replace("sesa-param", "sesa-anew")]
    );
    readers[1].assert_sees_no_secret("4");

    for (format, receiver) in &receivers {
        receiver.until("job 1");
        for message in &receiver.all() {
            assert_clean(format, &format!("{}{}", message.head, message.body));
        }
    }
    assert_contains(&yard.written("told.txt"), "failed");
    let read = || fs::read_to_string(yard.work.join("mlflow.txt")).ok();
    let requests = until("four runs to end", || read().filter(|all| all.matches("FAILED").count() == 4));
    for (key, value) in [("hf_token", "<hidden>"), ("eos_token", "<|endoftext|>"), ("metric_key", "eval_loss")] {
        assert_contains(&requests, &json!({ "key": key, "value": value }).to_string());
    }

    until("the attempts to be settled", || {
        fs::read_dir(yard.state().join("attempts")).unwrap().next().is_none().then_some(())
    });
    assert_contains(&yard.bash(&format!("ls -R {}", yard.output_dir("1").display())).ok(), "events.out.tfevents");
    // The database has what the job needs. `log`, `feed` and `given` are what the job itself has written.
    let search = format!(
        "grep -rla {MARK} ../home . --exclude='*.db*' --exclude=log --exclude=feed --exclude='given.*' --exclude=job.toml"
    );
    assert_eq!(yard.bash(&search).stdout, "");
}

#[test]
fn unique_goes_by_the_true_name_and_does_not_repeat_it() {
    let yard = Yard::without_gpus();
    let submit = |key: &str| {
        yard.run(&words(&format!(
            "submit --hold --unique --name for-{{{{api_key}}}} --set api_key={key} -- echo {{{{api_key}}}}"
        )))
    };
    assert_eq!([submit("sesa-one").ok(), submit("sesa-two").ok()], ["1\n", "2\n"]);
    assert_contains(&submit("sesa-one").stderr, r#"job 1 is named "for-<hidden>" too"#);
}

#[test]
fn a_recipes_secrets_are_used_and_never_described_or_repeated_in_an_error() {
    let yard = Yard::without_gpus();
    let recipe = r#"
        shell = "HF_TOKEN=sesa-line; echo {{pin}} {{api_key}} {{metric_key}}"
        [params]
        pin = { type = "secret", default = "sesa-default", pattern = "^[a-z-]+$" }
        api_key = "sesa-named"
        metric_key = "eval_loss"
        [presets.other]
        params = { pin = "sesa-preset" }"#;
    yard.write("../home/recipes/push.toml", recipe);
    yard.ok(&words("daemon start --listen 127.0.0.1:0"));
    let reader = Reader::new(&yard, "bob --role user");
    for command in ["recipe ls --json", "recipe show push", "submit --recipe push --preset other --dry-run"] {
        assert_clean(command, &(yard.ok(&words(command)) + &reader.shell.ok(&words(command))));
    }
    let schema = &yard.json(&words("recipe show push"))["schema"];
    let pin = json!({ "type": "string", "format": "password", "writeOnly": true, "pattern": "^[a-z-]+$" });
    assert_eq!([&schema["properties"]["pin"], &schema["required"]], [&pin, &json!([])]);

    let form = reader.request("GET /submit?recipe=push", "").1;
    assert_clean("the form", &form);
    assert!(form.contains(r#"type="password""#) && form.contains(r#"value="eval_loss""#), "{form}");
    assert!(!form.contains(r#"value="&lt;hidden"#), "{form}");
    let preview = reader.request("POST /submit/preview", r#"{"recipe": "push", "params": {"pin": "sesa-42"}}"#).1;
    for refusal in [preview, yard.run(&words("submit --recipe push --set pin=sesa-42")).fails(2)] {
        assert_contains(&refusal, "expected a secret that matches");
        assert_clean("a refusal", &refusal);
    }
    assert_eq!(yard.ok(&words("run --recipe push --preset other")), "sesa-preset sesa-named eval_loss\n");
}

#[test]
fn a_job_that_the_first_release_stored_is_shown_without_its_secrets() {
    let yard = Yard::without_gpus();
    let archive = repository().join("crates/cli/tests/releases/0.1.0/state.tar.gz");
    Running::start(yard.program("tar").args(["-C", "..", "--no-same-owner", "-xf"]).arg(archive)).finish().ok();
    // As that release would have stored such a submit, and a failure whose summary it has cut within the secret.
    let plant = r#"
import glob, sqlite3
database = sqlite3.connect(*glob.glob("../home/box/*.db"))
database.executescript("""
    UPDATE submissions SET name = 'run-sesa-flag', lower_name = 'run-sesa-flag', spec = json_set(
        json_remove(spec, '$.shell'), '$.name', 'run-sesa-flag', '$.tag', json('{"api_key": "sesa-tag"}'),
        '$.command', json('["t", "--hf_token", "sesa-flag"]')) WHERE id = 2;
    UPDATE jobs SET record = json_replace(record, '$.state.failure.summary', 'refused sesa-fl…') WHERE id = 2;
""")
database.close()"#;
    Running::start(yard.program("python3").args(["-c", plant])).finish().ok();
    yard.ok(&words("daemon start --listen 127.0.0.1:0"));
    let job = yard.job("2");
    assert_eq!([text(&job["name"]), text(&job["failure"]["summary"])], ["run-<hidden>", "refused <hidden>…"]);
    Reader::new(&yard, "boss --role admin").assert_sees_no_secret("2");
}
