//! `/metrics`, as Prometheus's own tool reads it.

use nix::sys::signal::Signal;

use crate::yard::{Lab, Yard, assert_contains, is_alive, signal, until, words};

#[test]
#[ignore = "needs promtool"]
fn the_figures_are_true_and_pass_promtool() {
    let yard = Yard::with_gpus(1).altered(|cards| cards[0].utilization = 50);
    yard.write("set/a", "a");
    yard.ok(&words("data add set set"));
    for _ in 0..3 {
        yard.output(&yard.submit(&words("--data set"), "true"));
    }
    yard.finished(&yard.submit(&[], "false"));
    yard.running("a", &[], "");
    yard.submit(&words("--array 1-2"), "true");

    let (_, figures) = yard.http_text("GET /metrics", "");
    let expected = [
        r#"jobs{state="queued"} 2"#,
        r#"jobs{state="running"} 1"#,
        r#"jobs_finished_total{state="succeeded"} 3"#,
        r#"jobs_finished_total{state="failed"} 1"#,
        "job_wait_seconds_count 5",
        r#"cache_lookups_total{kind="data",result="hit"} 2"#,
        r#"cache_lookups_total{kind="data",result="miss"} 1"#,
        r#"gpu_jobs{gpu="0",node="box"} 1"#,
        r#"gpu_utilization_ratio{gpu="0",node="box"} 0.5"#,
        r#"nodes{state="ready"} 1"#,
    ];
    for line in &expected {
        assert_contains(&figures, &format!("\ntrainyard_{line}\n"));
    }
    yard.write("figures", figures);
    yard.bash(&format!("{} check metrics <figures", std::env::var("TRAINYARD_TEST_PROMTOOL").unwrap())).ok();
}

#[test]
fn gpu_time_does_not_fall_when_an_end_is_reported_late() {
    let lab = Lab::new();
    let node = lab.join("a", 1, &[]);
    let seconds = || {
        let figures = lab.http_text("GET /metrics", "").1;
        let line = figures.lines().find(|line| line.starts_with("trainyard_gpu_seconds_total")).unwrap();
        line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()
    };
    let id = lab.running("a", &lab.anywhere(&[]), "");
    signal(node.agent.pid(), Signal::SIGSTOP);
    lab.release("a");
    until("the job to end", || (!is_alive(lab.pid("a.pid"))).then_some(()));
    let at_its_end = seconds();
    let before = until("more time to be counted", || Some(seconds()).filter(|&now| now > at_its_end + 2.0));
    signal(node.agent.pid(), Signal::SIGCONT);
    lab.finished(&id);
    assert!(lab.json(&["usage"])[0]["gpu_hours"].as_f64().unwrap() * 3600.0 < before);
    assert!(seconds() >= before);
}
