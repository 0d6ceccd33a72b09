//! Notifications.

use serde_json::json;

use crate::sweep_reports::submit_race;
use crate::yard::{Received, Receiver, Yard, assert_contains, text, until, words};

fn yard_with(channels: &[(&Receiver, &str)]) -> Yard {
    let yard = Yard::without_gpus();
    let table =
        |(receiver, more): &(&Receiver, &str)| format!("[[notify]]\nurl = '{}/T0PSECRET'\n{more}\n", receiver.url);
    yard.configure(&channels.iter().map(table).collect::<String>());
    yard
}

fn titles(all: &[Received]) -> Vec<String> {
    all.iter().filter(|it| it.answer == 200).map(|it| text(&it.json()["title"]).to_owned()).collect()
}

#[test]
fn a_message_has_the_cause_or_the_final_metrics_and_comes_on_the_named_events() {
    let hook = Receiver::answering(200);
    let yard = yard_with(&[(&hook, "on = ['succeeded', 'failed', 'stalled', 'queue_empty']\ntoken = 'abc'")]);
    yard.running("last", &[], "");
    yard.submit(&words("--name good"), "echo 'step 1/2 loss=0.5'; echo 'step 2/2 loss=0.25 acc=0.75'");
    let good = hook.until("(good) succeeded");
    assert_eq!(
        (good.header("authorization"), &good.json()["job"]["metrics"]),
        (Some("Bearer abc"), &json!({"loss": 0.25, "acc": 0.75}))
    );
    assert_contains(text(&good.json()["text"]), "loss 0.25, acc 0.75");

    yard.submit(&words("--name bad"), "python3 -c 'import absent'");
    let bad = hook.until("(bad) failed").json();
    assert_eq!((&bad["event"], &bad["job"]["failure"]["kind"]), (&json!("failed"), &json!("missing_module")));
    assert_contains(text(&bad["text"]), "absent");

    yard.submit(&words("--name stuck --stall-timeout 1s"), "sleep 100");
    hook.until("(stuck) failed");
    yard.ok(&["cancel", "@last"]);
    hook.until("queue_empty");
    assert_eq!(titles(&hook.all())[2..], ["job 4 (stuck) has stalled", "job 4 (stuck) failed", "the queue is empty"]);
}

#[test]
fn users_text_stays_text_in_every_format_and_no_secret_is_told() {
    let [hook, slack, ntfy] = [200; 3].map(Receiver::answering);
    let yard = yard_with(&[(&hook, ""), (&slack, "format = 'slack'"), (&ntfy, "format = 'ntfy'")]);
    let command = r#"[[notify]]
        command = 'cat >message; cat /proc/$$/cmdline >arguments; echo "$TRAINYARD_NOTIFY_TITLE" >title'"#;
    yard.bash(&format!("cat >>../home/config.toml <<'END'\n{command}\nEND")).ok();
    let name = "<!channel> $(touch pwned) {x} é";
    let line = r#"echo {{p}}; echo "RuntimeError: <@U1|a> & $HF_TOKEN $DB $MY_KEY" {{api_key}} >&2; exit 1"#;
    let flags =
        ["--name", name, "--set", "p=a\r\nX-Evil: 1", "--env", "HF_TOKEN=hf_s3cr3t", "--env", "DB=pg://u:s3cr3t@db/x"];
    yard.with(&[("MY_KEY", "inherited-s3cr3t")]).submit(&[&flags[..], &["--set", "api_key=in-a-param"]].concat(), line);

    let title = format!("job 1 ({name}) failed");
    assert_eq!((hook.until("failed").json()["title"].take(), yard.written("../title")), (json!(title), title + "\n"));
    let to_slack = slack.until("failed").json();
    assert!(to_slack["mrkdwn"] == false && !text(&to_slack["text"]).contains(['<', '>']), "{to_slack}");
    assert_contains(text(&to_slack["text"]), "&lt;@U1|a&gt; &amp; &lt;hidden&gt;");
    let to_ntfy = ntfy.until("RuntimeError");
    assert!(to_ntfy.header("title").unwrap().starts_with("=?UTF-8?Q?job=201=20=28=3C=21channel"));
    assert!(!to_ntfy.head.contains("Evil") && !(to_ntfy.body + &hook.until("failed").body).contains("in-a-param"));

    assert!(!yard.bash("test ! -e ../pwned; cat ../arguments").ok().contains("channel"));
    let kept = yard.bash(&format!("cat ../message {}/*.json", yard.output_dir("1").display())).ok();
    for told in [hook.all(), slack.all(), ntfy.all()].concat().into_iter().map(|it| it.body).chain([kept]) {
        assert!(!told.contains("s3cr3t"), "{told}");
    }
}

#[test]
fn a_message_outlasts_an_outage_and_a_crash_and_a_target_that_hangs_holds_up_nothing() {
    let hook = Receiver::answering(503);
    let hanging = Receiver::answering(0);
    let yard = yard_with(&[(&hanging, ""), (&hook, "")]);
    yard.output(&yard.submit(&words("--name first"), "true"));
    let first_try = hook.until("first").json();
    hanging.until("first");
    let status = yard.until_shown(&words("daemon status --json"), "503");
    yard.output(&yard.submit(&words("--name second"), "true"));

    yard.running("third", &[], "");
    yard.kill_daemon();
    yard.release("third");
    hook.answer(200);
    yard.ok(&["daemon", "start"]);
    hook.until("third");
    assert_eq!(titles(&hook.all()), ["job 1 (first) succeeded", "job 2 (second) succeeded", "job 3 (third) succeeded"]);
    assert_eq!(hook.all().iter().find(|it| it.answer == 200).unwrap().json(), first_try);
    assert!(!(status + &yard.bash("cat ../home/box/daemon.log").ok()).contains("T0PSECRET"));
}

#[test]
fn a_sweep_of_a_thousand_failures_is_a_few_messages_that_account_for_all() {
    let hook = Receiver::answering(200);
    let yard = Yard::without_gpus();
    // A channel counts from when it is written, with no restart.
    yard.finished(&yard.submit(&[], "false"));
    yard.ok(&["daemon", "stop"]);
    yard.ok(&["daemon", "start"]);
    yard.configure(&format!("[[notify]]\nurl = '{}'", hook.url));
    yard.submit(&words("--name grid --array 1-1000"), "exit 1");
    yard.start(&["wait", "@grid"]).finish_within(std::time::Duration::from_mins(5));
    let summary = hook.until("has finished").json();
    assert_eq!((text(&summary["title"]), &summary["count"]), ("sweep grid has finished: 1000 failed", &json!(1000)));
    assert_contains(text(&summary["text"]), "exit (1000, as job ");
    assert_eq!(hook.all().len(), 4);
}

#[test]
fn the_end_of_a_sweep_with_a_goal_names_its_winner_once_also_after_a_crash() {
    let [hook, only_failures] = [200; 2].map(Receiver::answering);
    let yard = yard_with(&[(&hook, ""), (&only_failures, "on = 'failed'")]);
    submit_race(&yard);
    hook.until("job 3 (race) failed");
    yard.kill_daemon();
    yard.ok(&words("cancel 5"));
    let message = hook.until("has finished").json();
    assert_contains(text(&message["text"]), "job 2 won with a best val_loss of 0.2 (last 0.6): k=b\nGPU time: ");
    let winner = &message["sweep"]["winner"];
    assert_eq!(json!([winner["id"], winner["params"], winner["score"]["best"]]), json!([2, { "k": "b" }, 0.2]));

    yard.submit(&words("--name later"), "false");
    for receiver in [&hook, &only_failures] {
        receiver.until("later");
    }
    let ends = |receiver: &Receiver| titles(&receiver.all()).iter().filter(|title| title.starts_with("sweep")).count();
    assert_eq!([ends(&hook), ends(&only_failures)], [1, 0]);
}

#[test]
fn runs_that_are_stopped_early_are_told_only_as_time_saved() {
    let hook = Receiver::answering(200);
    let yard = yard_with(&[(&hook, "")]);
    let line =
        "if (({{index}} == 7)); then echo step 10/10 val_loss 0.5; else echo step 1/10 val_loss nan; sleep 1000; fi";
    yard.submit(&words("--name tune --array 1-21 --goal min:val_loss --early-stop"), line);
    let message = hook.until("has finished").json();
    assert_contains(text(&message["text"]), "job 7 won");
    assert_contains(text(&message["text"]), "saved by stopping early");
    assert_eq!(
        titles(&hook.all()),
        ["job 7 (tune) succeeded", "sweep tune has finished: 1 succeeded, 20 stopped_early"]
    );
}

#[test]
fn a_flood_of_single_jobs_is_summed_up_with_none_left_out() {
    let hook = Receiver::answering(200);
    let yard = yard_with(&[(&hook, "on = 'cancelled'")]);
    for _ in 0..40 {
        yard.submit(&["--hold"], "true");
    }
    yard.ok(&["cancel", "1-40"]);
    let message = until("a message", || hook.all().pop()).json();
    assert_eq!(
        (text(&message["title"]), &message["jobs"]),
        ("40 jobs were cancelled", &json!((1..=40).collect::<Vec<_>>()))
    );
}

#[test]
fn a_slip_in_a_channel_is_named_and_keeps_nobody_from_their_jobs() {
    let yard = Yard::without_gpus();
    let id = yard.running("a", &[], "");
    yard.configure("[[notify]]\nurl = 'http://127.0.0.1:9'\nformat = 'Slack'");
    assert_contains(&yard.run(&words("submit -- true")).fails(2), "notify[1].format");
    assert_contains(&yard.ok(&words("daemon status --json")), "notify[1].format");
    assert_eq!(yard.http("POST /v1/jobs", r#"{"shell": "true"}"#).0, 201);
    yard.ok(&["cancel", &id]);
}

#[test]
fn a_mended_token_saves_the_message_that_was_refused() {
    let hook = Receiver::answering(401);
    let yard = yard_with(&[(&hook, "token = 'old'")]);
    yard.submit(&[], "true");
    hook.until("Bearer old");
    yard.bash("sed -i s/old/new/ ../home/config.toml").ok();
    assert_eq!(hook.until("Bearer new").json()["id"], hook.all()[0].json()["id"]);
}

#[test]
fn a_target_that_asks_for_a_pause_gets_it() {
    let slack = Receiver::answering(429);
    let yard = yard_with(&[(&slack, "format = 'slack'")]);
    let began = std::time::Instant::now();
    yard.submit(&[], "true");
    slack.until("succeeded");
    slack.answer(200);
    until("the message to be taken", || slack.all().into_iter().find(|it| it.answer == 200));
    assert!(began.elapsed().as_secs() >= 3);
}

#[test]
fn ntfy_never_gets_an_empty_message() {
    let ntfy = Receiver::answering(503);
    let yard = yard_with(&[(&ntfy, "format = 'ntfy'\non = ['cancelled']")]);
    yard.ok(&["cancel", &yard.submit(&["--hold"], "true")]);
    ntfy.until("job 1");
    // Nothing is known of a job that is pruned while its message waits to be written.
    yard.ok(&["cancel", &yard.submit(&["--hold"], "true")]);
    yard.ok(&words("prune 2"));
    ntfy.answer(200);
    assert_eq!(ntfy.until("job 2").body, "job 2 was cancelled");
}
