//! A job's run time and last loss are the same wherever they show.

use serde_json::json;

use crate::yard::{Receiver, Yard, assert_contains, text, until, words};

#[test]
fn the_run_time_covers_all_attempts() {
    let hook = Receiver::answering(200);
    let yard = Yard::without_gpus();
    yard.configure(&format!("[[notify]]\nurl = '{}'\non = ['succeeded']", hook.url));
    let line = "echo >>tries; [ $(wc -l <tries) = 3 ] || { sleep 1; exit 1; }; until [ -e a.go ]; do sleep .02; done";
    let id = yard.submit(&words("--retries 2"), line);
    let running = until("the third attempt", || Some(yard.job(&id)).filter(|job| job["attempt"] == 3));
    assert!(running["total_runtime_s"].as_f64().unwrap() >= 2.0, "{running}");
    yard.release("a");

    let job = yard.finished(&id);
    let total = job["total_runtime_s"].as_f64().unwrap();
    let each = job["attempts"].as_array().unwrap().iter().map(|attempt| attempt["runtime_s"].as_f64().unwrap());
    assert!((each.sum::<f64>() - total).abs() < 1e-6, "{job}");
    assert_eq!(job["runtime_s"], job["attempts"][2]["runtime_s"]);
    assert_eq!(yard.json(&["ls"])[0]["total_runtime_s"], job["total_runtime_s"]);

    let time = format!("{}s", total.floor());
    assert_contains(&yard.ok(&["ls"]), &format!(" {time} "));
    assert_contains(&yard.ok(&["show", &id]), &format!(" {time} in 3 attempts"));
    for page in ["GET /", "GET /jobs/1"] {
        assert_contains(&yard.http_text(page, "").1, &format!(">{time}<"));
    }
    let message = hook.until("succeeded").json();
    assert_contains(text(&message["text"]), &format!("after {time}"));
    assert_eq!(message["job"]["total_runtime_s"], job["total_runtime_s"]);
}

#[test]
fn a_lost_attempt_counts_in_the_run_time() {
    let yard = Yard::with_gpus(1);
    let id = yard.running("a", &["--retries", "1"], "");
    yard.kill("a.parent");
    yard.release("a");
    let job = yard.finished(&id);
    assert!(job["total_runtime_s"].as_f64() > job["runtime_s"].as_f64(), "{job}");
}

#[test]
fn a_loss_in_both_the_log_and_a_file_has_one_last_value() {
    let yard = Yard::without_gpus();
    for name in ["loss", "train_loss"] {
        let line = format!(
            r#"echo step 1/2 {name}=0.9; echo step 2/2 {name}=0.5; echo '{{"step": 2, "{name}": 0.625}}' >>$TRAINYARD_METRICS_FILE"#
        );
        let id = yard.submit(&[], &line);
        let in_job = yard.finished(&id)["progress"]["loss"].take();
        let in_comparison = yard.json(&["compare", &id])[0]["metrics"][name]["last"].take();
        assert_eq!((in_job, in_comparison), (json!(0.625), json!(0.625)), "{name}");
        assert_contains(&yard.ok(&["ls", &id]), " 0.625 ");
    }
    let history = yard.http_text("GET /", "").1;
    assert!(history.contains("loss 0.625") && !history.contains("loss 0.5"), "{history}");
}

#[test]
fn a_loss_that_only_the_log_shows_as_not_finite_still_warns() {
    let yard = Yard::with_gpus(1);
    let line =
        r#"echo '{"step": 1, "loss": 0.5}' >>$TRAINYARD_METRICS_FILE; echo step 1/2 loss=0.5; echo step 2/2 loss=nan"#;
    let id = yard.submit(&[], line);
    yard.finished(&id);
    yard.until_warnings(&id, &["loss_not_finite"]);
}
