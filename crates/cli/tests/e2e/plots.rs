//! The metrics of several jobs, plotted and exported.

use crate::compare::seeded_sweep;
use crate::yard::{Yard, assert_contains, words};

/// Plots, and returns the texts of the figure and its markup. A real parser has to take it for XML.
fn plot(yard: &Yard, arguments: &str) -> (Vec<String>, String) {
    yard.ok(&words(&format!("metrics {arguments} --plot p.svg")));
    let script = "import xml.etree.ElementTree as T; print(*T.parse('p.svg').getroot().itertext(), sep='\\n')";
    let texts = yard.bash(&format!("python3 -c \"{script}\"")).ok();
    (texts.lines().map(str::to_owned).collect(), yard.written("p.svg"))
}

#[test]
fn a_plot_lists_the_runs_by_rank_and_a_failed_one_last_and_dashed() {
    let yard = seeded_sweep();
    let (texts, svg) = plot(&yard, "@t");
    let legend: Vec<_> = texts.iter().filter(|text| text.starts_with('#')).collect();
    assert_eq!([legend[0], legend[5]], ["#1 lr=1 seed=1", "#3 lr=1 seed=3, failed"]);
    assert_eq!(texts.last().unwrap(), "Ranked by the best loss of each run, lowest first.");
    assert_eq!(svg.matches("stroke-dasharray").count(), 2, "its curve and its entry in the legend");

    let (texts, _) = plot(&yard, "2 4-5 val_acc loss --by last");
    assert_eq!(texts.iter().filter(|text| text.starts_with('#')).collect::<Vec<_>>()[0], "#4 lr=2 seed=1");
    assert_eq!(texts.iter().filter(|text| ["val_acc", "loss", "step"].contains(&text.as_str())).count(), 4);
}

#[test]
fn a_mean_over_seeds_has_a_band_and_says_how_many_runs_it_has() {
    let (texts, svg) = plot(&seeded_sweep(), "@t val_acc --mean-over seed");
    assert_contains(&texts.join("\n"), "lr=2, n = 3\nlr=1, n = 2 of 3 (1 failed)\n");
    assert_eq!(svg.matches("fill-opacity").count(), 2);
}

#[test]
fn names_stay_text_and_values_of_any_size_give_finite_places() {
    let yard = Yard::without_gpus();
    let report = |value| format!(r#"echo '{{"a<b&c": {value}}}' >>$TRAINYARD_METRICS_FILE; "#);
    let id = yard.submit(&["--name", "</text><script>"], &["1", "NaN", "1e308", "-1e308", "0"].map(report).concat());
    yard.finished(&id);
    let (texts, svg) = plot(&yard, &id);
    assert!(texts.contains(&"#1 </text><script>".to_owned()), "{texts:?}");
    assert!(!svg.contains("NaN") && !svg.contains("inf"), "{svg}");
}

#[test]
fn a_plot_that_cannot_be_made_says_why_and_leaves_the_file_alone() {
    let yard = seeded_sweep();
    yard.ok(&words("run -- true"));
    yard.write("p.svg", "earlier\n");
    for (arguments, cause) in [
        ("@t --plot p.png", "has to end in .svg"),
        ("@t los --plot p.svg", "they have loss, val_acc"),
        ("7 --plot p.svg", "nothing to plot"),
        ("@t --mean-over seed", "--plot"),
    ] {
        assert_contains(&yard.run(&words(&format!("metrics {arguments}"))).fails(2), cause);
    }
    assert_eq!(yard.written("p.svg"), "earlier\n");
}

#[test]
fn an_export_of_several_jobs_names_the_job_of_each_point() {
    let yard = seeded_sweep();
    let csv = yard.ok(&words("metrics 1 4 loss --csv"));
    assert!(csv.starts_with("job,metric,attempt,step,time,value\n1,loss,1,1,"), "{csv}");
    assert_eq!(csv.lines().filter(|line| line.starts_with("4,loss,")).count(), 3);
    assert_eq!(yard.json(&words("metrics @t"))["4"]["loss"][1]["value"], 2.1);
    assert_contains(&yard.ok(&words("metrics 1-2 val_acc")), "\n\njob 2\nval_acc\n");
}

#[test]
fn a_metric_is_found_however_its_name_is_punctuated() {
    let yard = seeded_sweep();
    assert_eq!(yard.json(&words("compare @t --sort Val/Acc"))[0]["ranked_by"], "val_acc");
    assert_eq!(yard.json(&words("metrics 1 val/acc")).as_object().unwrap().keys().collect::<Vec<_>>(), ["val_acc"]);
    assert_contains(&plot(&yard, "@t val/acc").1, "stroke-dasharray");
}
