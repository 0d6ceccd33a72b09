//! The pages, in Chromium. Each test also fails on any warning or error in the console.

use serde_json::json;

use crate::sweep_reports::submit_race;
use crate::yard::{Browser, G, Lab, Yard, assert_contains, text, until, words};

const END: &str = "\u{e010}";
const ENTER: &str = "\u{e007}";
const RECIPE: &str = r#"
description = "Counts"
cwd = "ROOT"
shell = """echo {{word}} {{loud}}; say() { for n in $(seq $1 $2); do echo step $n/{{steps}} loss=0.$((99 - n)); done; }
say 1 10; until [ -e more.go ]; do sleep .02; done; say 11 30; sleep 1000"""

[params]
word = { type = "string", pattern = "^[a-z ]+$" }
steps = { type = "int", default = 100, min = 1 }
loud = { type = "bool", default = false, flag = "--loud" }

[presets.short]
params = { steps = 60, loud = true }
"#;
/// Of one pixel.
const PICTURE: &str = "R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAUwAOw==";
const LOSS: &str = "document.querySelector('#metric-loss')";

#[test]
#[ignore = "needs Chromium"]
fn a_job_is_submitted_from_the_form_watched_as_it_grows_and_cancelled() {
    let yard = Yard::with_gpus(1);
    yard.write("../home/recipes/count.toml", RECIPE.replace("ROOT", yard.work.to_str().unwrap()));
    yard.running("first", &[], "");
    let browser = Browser::signed_in(&yard);
    browser.until_text("#gpus", "first");
    browser.click("nav a[href='/submit']");
    browser.click("a[href$='recipe=count']");
    browser.until_text("#busy", "GPUs are busy");

    browser.type_in("[data-field='params.steps']", "0");
    browser.click("#recipe .primary");
    browser.until_text("[id='about-params.steps'] .error", "1");
    browser.until_text("[id='about-params.word'] .error", "required");
    assert_eq!(yard.ids(&[]), [1]);
    browser.press("[data-field=preset]", "short");
    browser.type_in("[data-field='params.word']", "two words");
    browser.until_text("#preview", "echo 'two words' --loud;");
    let preview = browser.texts("#preview").concat();
    browser.click("#recipe .primary");
    browser.until_text("#job", "needs 1 GPU");
    assert_eq!(yard.job("2")["command"].as_array().unwrap().last().unwrap(), &json!(preview));

    browser.value("window.isTheSame = true");
    browser.click("[data-post$='/hold']");
    yard.until_waiting("2", "held");
    browser.click("[data-post$='/release']");
    yard.release("first");
    browser.until(&format!("{LOSS}.chart.plot.data[1].length === 10"));
    yard.release("more");
    browser.until(&format!("{LOSS}.chart.plot.data[1].at(-1) === 0.69"));
    browser.until_text("#job", "30 / 60");
    browser.until_text(".log", "step 30/60");

    browser.click("[data-post$='/cancel']");
    browser.click("#ask button:not(.primary)");
    browser.click("[data-post$='/cancel']");
    assert_eq!(yard.job("2")["state"], "running");
    browser.click("#ask .primary");
    browser.until_text("h1", "cancelled");
    assert_eq!(browser.value("window.isTheSame"), true);
    browser.click("[data-post$='/rerun']");
    browser.click("#ask .primary");
    browser.until_text("#job", "Job 3 of");
}

#[test]
#[ignore = "needs Chromium"]
fn a_failed_job_shows_its_cause_curves_log_and_files() {
    let yard = Yard::with_gpus(1).altered(|cards| cards[0].utilization = 50);
    let line = format!(
        "echo a needle; seq 3000 | awk '{{ print \"step\", $1, \"loss\", ($1 == 700 ? 50 : $1 == 900 ? 1e-30 : 1 / $1) }}'
        cd {{{{output_dir}}}}; echo weights >'my model.bin'; echo {PICTURE} | base64 -d | tee at9.gif >at10.gif
        echo 'KeyError: 17'; exit 1"
    );
    let id = yard.running("train", &[], &line);
    yard.set_machine(|machine| machine.cards[0].processes = vec![(yard.pid("train.pid").cast_unsigned(), G)]);
    until("a sample of its card", || yard.job(&id)["gpu_usage"]["peak_memory"].as_u64());
    yard.release("train");
    yard.finished(&id);

    let browser = Browser::signed_in(&yard);
    browser.until_text("#results", "KeyError: 17");
    browser.click("#results a[href='/jobs/1']");
    browser.until_text(".callout.bad pre", "KeyError: 17");
    browser.until_text("#gpu-memory output", "1G");
    browser.until_text("#gpu-utilization output", "50%");

    let plot = format!("{LOSS}.chart.plot");
    browser.until(&format!("{plot}.data[1].includes(50) && {plot}.data[1].length < 1300"));
    browser.click("[name=log]");
    browser.until(&format!("{plot}.scales.y.distr === 3"));
    browser.press("[name=smoothing]", END);
    browser.until(&format!("!{plot}.data[1].includes(50) && {plot}.data[2].includes(50)"));
    browser.press("[name=zoom]", "Last tenth");
    browser.until(&format!("{plot}.data[0].length === 301"));

    browser.until_text(".log", "step 3000 ");
    assert!(!browser.texts(".log").concat().contains("step 1500 "));
    browser.click(".log button");
    browser.until_text(".log", "step 1500 ");
    browser.type_in("[name=find]", "NEEDLE");
    browser.until("$('.log .done').innerText === 'a needle' && $('mark').innerText === 'needle'");
    browser.click(".hit");
    browser.until_text(".log", "a needle\nstep 1 loss");

    browser.click("#files td a[href*=model]");
    assert_eq!(yard.written("downloads/my model.bin"), "weights\n");
    assert_eq!(browser.texts(".pictures a"), ["at10.gif", "at9.gif"]);
    browser.click(".pictures a");
    browser.until("$('#picture[open] img').naturalWidth === 1");
    browser.until_text("#files", "Manifest");
}

#[test]
#[ignore = "needs Chromium"]
fn a_sweep_is_found_in_the_history_overlaid_and_sorted() {
    let yard = Yard::without_gpus();
    let line = "echo step 1 loss=9; echo step 2 loss={{k}}";
    yard.submit(&words("--name tune --tag team=a --sweep k=3,20,1"), line);
    yard.submit(&words("--name other --array 1-30"), "exit $(({{index}} == 9))");
    yard.run(&words("wait 1-33"));
    let browser = Browser::signed_in(&yard);
    let listed = |count: usize| browser.until(&format!("$$('#results tbody tr').length === {count}"));
    listed(25);
    let newest = browser.texts("#results .title > a");
    browser.click("a[rel=next]");
    listed(8);
    assert!(browser.texts("#results .title > a").iter().all(|job| !newest.contains(job)));
    for (search, count) in
        [("failed", 1), ("team=a", 3), ("%", 0), ("2-3", 2), ("other 2", 0), ("\"failed\"", 0), ("TUN", 3)]
    {
        browser.type_in("[name=q]", &format!("{search}{ENTER}"));
        listed(count);
    }
    for id in 1..=2 {
        browser.click(&format!("#ended-{id} input"));
    }
    browser.click(".pager button");
    browser.until("$('#overlay').dataset.points === '4'");

    browser.click("#contender-1 a");
    browser.click("a[href^='/compare?']");
    browser.until("$('#overlay').dataset.points === '6'");
    assert_eq!(browser.texts(".param"), ["1", "3", "20"]);
    for order in [["1", "3", "20"], ["20", "3", "1"]] {
        browser.click("th:nth-child(4) button");
        assert_eq!(browser.texts(".param"), order);
    }
    browser.click("#contender-2 input");
    browser.until("$('#overlay').dataset.points === '4'");
    assert_eq!(browser.texts(".winner"), ["1"]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_sweeps_page_follows_its_leader_to_the_end_and_fits_a_phone() {
    let yard = Yard::without_gpus();
    submit_race(&yard);
    let browser = Browser::signed_in(&yard);
    browser.click("#ended-1 a[href='/sweeps/1']");
    browser.until_text("#verdict", "job 5 leads with a best val_loss of 0.15");
    assert_eq!(browser.texts("#leaders .job"), ["#5", "#2", "#1"]);
    browser.until_text("#run-3", "KeyError");
    browser.until_text("#run-4", "diverged");
    assert_eq!(browser.texts(".winner").len(), 0);
    assert_eq!(
        browser.value("$$('#by-param .wrong').map((it) => it.href.baseVal).sort()"),
        json!(["/jobs/3", "/jobs/4"])
    );

    browser.value("window.isTheSame = true");
    yard.ok(&words("cancel 5"));
    browser.until_text("#verdict", "job 2 won with a best val_loss of 0.2 (last 0.6): k=b");
    assert_eq!(
        (browser.texts("#leaders .winner"), browser.value("window.isTheSame")),
        (vec!["0.2".into()], json!(true))
    );
    let width_of = |id: u32| format!("parseFloat(getComputedStyle($('#curve-{id} path')).strokeWidth)");
    browser.until(&format!("$('#curve-5').matches('.stopped') && {} < {}", width_of(5), width_of(2)));
    // The best run is the lowest dot.
    let top_of = |id: u32| format!("$('#by-param a[href=\"/jobs/{id}\"] circle').getBoundingClientRect().top");
    browser.until(&format!("{} > {}", top_of(2), top_of(1)));

    browser.resize(360);
    assert_eq!(browser.value("document.documentElement.scrollWidth <= innerWidth"), true);
    browser.until_text("#leader-2", "k=b");
    browser.click("#leader-2 a");
    browser.click("#job a[href='/sweeps/1']");
    browser.until_text("#figures", "GPU time spent");

    yard.submit(
        &words("--array 1-21 --max-running 1 --goal max:acc"),
        "echo step 1/1 val_loss 1; ((1 == {{index}})) || sleep 1000",
    );
    browser.open("/");
    browser.click("#sweep-6 a");
    browser.until_text("#goal-missing", "it has val_loss");
}

#[test]
#[ignore = "needs Chromium"]
fn a_recipe_may_make_a_sweep_whose_many_metrics_are_folded_away() {
    let yard = Yard::without_gpus();
    let line = r#"seq -f '{"step": 1, "m%g": {{index}}}' 12 >$TRAINYARD_METRICS_FILE"#;
    yard.write("../home/recipes/many.toml", format!("array = '1-3'\nshell = {}", json!(line)));
    let browser = Browser::signed_in(&yard);
    browser.open("/submit?recipe=many");
    browser.until_text("#preview", "the first of 3");
    browser.click("#recipe .primary");
    browser.until_text("#run-3", "succeeded");
    browser.open("/jobs/3");
    assert_eq!(browser.texts("figcaption span"), words("m1 m2 m3 m4 m5 m6"));
    browser.click("summary");
    browser.value("$('#metric-m12').scrollIntoView()");
    browser.until_text("#metric-m12 output", "3");
}

#[test]
#[ignore = "needs Chromium"]
fn markup_stays_text_on_every_page_and_a_jobs_own_page_cannot_run() {
    const MARKUP: &str = "\"'><img id=taken src=x>";
    let yard = Yard::with_gpus(1);
    let recipe = format!("description = {0}\ncommand = ['echo', '{{{{v}}}}']\nparams.v = {0}", json!(MARKUP));
    yard.write("../home/recipes/echo.toml", recipe);
    let script = "<script>localStorage.taken = 1</script>";
    let line = format!(
        "cd {{{{output_dir}}}}; echo '{script}' | tee {{{{v}}}} page.html page.png >page.js
        echo '<svg xmlns=\"http://www.w3.org/2000/svg\">{script}</svg>' >page.svg
        python3 -c 'import json, sys; print(json.dumps({{\"step\": 1, sys.argv[1]: 1}}))' {{{{v}}}} >$TRAINYARD_METRICS_FILE
        printf 'ValueError: \\033[31m%s\\n' {{{{v}}}}; exit 1"
    );
    let tag = format!("k={MARKUP}");
    let values = format!("v={MARKUP},{MARKUP}{}", "w".repeat(200));
    yard.submit(&["--name", MARKUP, "--tag", &tag, "--sweep", &values, "--goal", &format!("min:{MARKUP}")], &line);
    yard.run(&words("wait 1-2"));
    for _ in 0..2 {
        yard.submit(&["--name", MARKUP], "sleep 1000");
    }

    let browser = Browser::signed_in(&yard);
    let pages = [
        ("/", &["#gpus", "#running", "#queue", "#results"][..]),
        ("/jobs/2", &["h1", ".callout", "figcaption", ".log", "#files td", "#record"]),
        ("/compare?jobs=1-2", &["th", ".param", "#metric-choice"]),
        ("/sweeps/1", &["h1", "#verdict", "#runs", ".facts"]),
        ("/submit?recipe=echo", &["#recipe h2", "#preview"]),
        ("/nodes", &[]),
    ];
    for width in [1280, 360] {
        browser.resize(width);
        for (path, places) in pages {
            browser.open(path);
            for place in places {
                browser.until_text(place, "><img id=taken src=x>");
            }
            assert_eq!(browser.value("$$('#taken').length"), 0, "{path}");
            assert_eq!(browser.value("document.documentElement.scrollWidth <= innerWidth"), true, "{path} at {width}");
        }
    }
    for name in ["page.html", "page.svg", "page.png"] {
        browser.open(&format!("/v1/jobs/1/artifacts/file?path={name}"));
        assert_contains(&yard.written(&format!("downloads/{name}")), script);
    }
    assert_eq!(browser.complaints(), [""; 0]);

    // Even if a fault let markup through, it could not run what a job has written.
    browser.open("/nodes");
    let inline = "document.body.insertAdjacentHTML('beforeend', '<img src=/healthz onerror=localStorage.taken=1>')";
    browser.value(inline);
    let source = "/v1/jobs/1/artifacts/file?path=page.js";
    browser
        .value(&format!("document.body.append(Object.assign(document.createElement('script'), {{src: '{source}'}}))"));
    let mut said = String::new();
    until("both to be refused", || {
        said.extend(browser.complaints());
        (said.contains("Content Security Policy") && said.contains("not executable")).then_some(())
    });
    assert_eq!(browser.value("[localStorage.length, document.cookie]"), json!([0, ""]));
}

#[test]
#[ignore = "needs Chromium"]
fn a_lost_connection_is_shown_until_the_daemon_is_back() {
    let yard = Yard::without_gpus();
    yard.running("train", &[], "");
    let browser = Browser::signed_in(&yard);
    browser.until_text("#running", "train");
    assert_eq!((browser.texts("#offline").len(), browser.complaints().len()), (0, 0));
    yard.kill_daemon();
    browser.until_text("#offline", "connection is lost");
    yard.release("train");
    yard.ok(&words("daemon start"));
    browser.until_text("#results", "succeeded");
    browser.until("$('#offline').hidden");
    assert!(browser.complaints().iter().all(|line| line.contains("Failed to load resource")));
}

#[test]
#[ignore = "needs Chromium"]
fn an_admin_signs_in_to_a_server_with_a_token_and_drains_a_node() {
    let lab = Lab::new();
    let node = lab.join("one", 2, &["--label", "a100"]);
    lab.submit(&lab.anywhere(&[]), "sleep 1000");
    let browser = Browser::at(&lab, &lab.url());
    browser.open("/nodes");
    browser.type_in("#token", &format!("{}{ENTER}", node.token));
    browser.until_text(".error", "an agent's token");
    assert!(browser.complaints().iter().all(|line| line.contains("401")));
    browser.type_in("#token", &format!(" {} {ENTER}", lab.token("boss", "admin")));

    browser.until_text("#node-one", "a100");
    browser.until_text("#usage td", text(&lab.job("1")["owner"]));
    browser.click("[data-post$='/drain']");
    lab.until_node("one", "draining");
    browser.click("[data-post$='/resume']");
    lab.until_node("one", "ready");

    lab.ok(&words("token revoke boss"));
    browser.until_text("h1", "Sign in");
    assert!(browser.complaints().iter().all(|line| line.contains("Failed to load resource")));
}
