//! `/metrics`, as Prometheus's own tool reads it.

use crate::yard::{Yard, assert_contains, words};

#[test]
#[ignore = "needs promtool"]
fn the_figures_are_true_and_pass_promtool() {
    let yard = Yard::with_gpus(1).altered(|cards| cards[0].utilization = 50);
    yard.write("set/a", "a");
    yard.ok(&words("data add set set"));
    (0..3).for_each(|_| drop(yard.output(&yard.submit(&words("--data set"), "true"))));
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
    expected.iter().for_each(|line| assert_contains(&figures, &format!("\ntrainyard_{line}\n")));
    yard.write("figures", figures);
    yard.bash(&format!("{} check metrics <figures", std::env::var("TRAINYARD_TEST_PROMTOOL").unwrap())).ok();
}
