//! The real sd-scripts, on the CPU, as a service would drive it.

use std::time::Duration;

use serde_json::{Value, json};

use crate::yard::{Running, Yard, assert_contains, repository, text, until_within, words};

const SLOW: Duration = Duration::from_mins(10);

fn with_a_tiny_model(gpus: u32) -> Yard {
    let checkout = std::env::var("TRAINYARD_TEST_SD_SCRIPTS").unwrap();
    let yard = Yard::with_gpus(gpus);
    let scripts = repository().join("crates/cli/tests/scripts");
    Running::start(yard.program(format!("{checkout}/.venv/bin/python")).arg(scripts.join("tiny_sd_model.py")))
        .finish_within(SLOW)
        .ok();
    std::fs::copy(scripts.join("tiny_sd_train.py"), yard.work.join("train_network.py")).unwrap();
    let work = yard.work.display();
    yard.configure(&format!(
        "[checkouts.sd-scripts]\ncwd = '{work}'\npath = ['{checkout}/.venv/bin']\nretries = 1\n\
         env = {{ SD_SCRIPTS = '{checkout}', HF_HUB_OFFLINE = '1', OMP_NUM_THREADS = '1' }}"
    ));
    yard
}

/// An epoch has 12 batches. Attempts die in mid-epoch, and one between its last state and its model.
fn assert_that_resumes_change_no_step(gpus: u32, accumulation: u32) {
    let yard = with_a_tiny_model(gpus);
    let train = |deaths: &str| {
        let submit = format!(
            "submit --recipe lora-sd1 --gpus {gpus} --retries 4 --env DIE_AFTER={deaths} --set model={}/tiny-sd \
             --set images=img --set steps=16 --set save_every=4 --set resolution=128 --set rank=4 --set precision=no \
             --set workers=0 --set buckets=false -- --lr_scheduler=cosine --gradient_accumulation_steps={accumulation}",
            yard.work.display()
        );
        let id = yard.ok(&words(&submit)).trim().to_owned();
        let job = until_within(SLOW, "its end", || Some(yard.job(&id)).filter(|it| !it["finished_at"].is_null()));
        assert_eq!(job["state"], "succeeded", "{}", yard.ok(&["logs", &id]));
        let in_output = |line: &str| yard.bash(&format!("cd {}; {line}", text(&job["output_dir"]))).ok();
        let metadata = r#"grep -aoE '"ss_(steps|epoch)":"[0-9]+"' lora.safetensors | sort"#;
        (in_output("cat steps.txt"), in_output(&format!("ls; {metadata}")))
    };

    let (steps, files) = train("never");
    let steps: Vec<_> = steps.lines().collect();
    assert_eq!(steps.len(), 16);
    let (resumed_steps, resumed_files) = train("6,10,14,end");
    // Each death loses the two steps since the last state.
    let expected = [&steps[..6], &steps[4..10], &steps[8..14], &steps[12..]].concat();
    assert_eq!(resumed_steps.lines().collect::<Vec<_>>(), expected);
    assert_eq!(resumed_files, files);
}

#[test]
#[ignore = "needs a checkout of sd-scripts"]
fn a_lora_makes_the_steps_that_were_asked_for_however_often_it_resumes() {
    assert_that_resumes_change_no_step(1, 1);
}

#[test]
#[ignore = "needs a checkout of sd-scripts"]
fn a_lora_resumes_at_its_step_with_gradient_accumulation() {
    assert_that_resumes_change_no_step(1, 5);
}

#[test]
#[ignore = "needs a checkout of sd-scripts"]
fn a_lora_resumes_at_its_step_under_accelerate() {
    assert_that_resumes_change_no_step(2, 2);
}

#[test]
#[ignore = "needs a checkout of sd-scripts"]
fn a_lora_is_trained_through_the_api_and_resumes_from_its_saved_state() {
    let yard = with_a_tiny_model(1);
    let work = yard.work.display();
    yard.ok(&["daemon", "start"]);
    let submit = |change: &dyn Fn(&mut Value)| {
        let mut params = json!({
            "model": format!("{work}/tiny-sd"), "images": format!("{work}/img"), "name": "dog", "steps": 40, "save_every": 10,
            "resolution": 128, "rank": 4, "precision": "no", "workers": 0, "buckets": false,
        });
        change(&mut params);
        yard.http("POST /v1/jobs", &json!({ "recipe": "lora-sd1", "now": true, "params": params }).to_string())
    };

    let (status, answer) =
        submit(&|params| (params["steps"], params["images"]) = (json!(0), json!(format!("{work}/img/2_sks dog"))));
    let fields: Vec<_> = answer["error"]["fields"].as_object().unwrap().keys().collect();
    assert_eq!((status, json!(fields)), (422, json!(["params.images", "params.steps"])));
    assert_eq!([submit(&|_| {}).0, submit(&|_| {}).0], [201, 409]);

    let job = || yard.http("GET /v1/jobs/1", "").1;
    until_within(SLOW, "a live step, loss and ETA", || {
        let job = job();
        assert!(job["finished_at"].is_null(), "{}", yard.ok(&["logs", "1"]));
        let progress = &job["progress"];
        let is_known = progress["total_steps"] == 40 && progress["loss"].is_number() && progress["eta_s"].is_number();
        (is_known && progress["step"].as_u64() > Some(11)).then_some(())
    });
    let is_trainer = |pid: &i32| {
        std::fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains("train_network"))
    };
    let marker = format!("TRAINYARD_OUTPUT_DIR={}", text(&job()["output_dir"]));
    let is_ours =
        |pid: &i32| std::fs::read_to_string(format!("/proc/{pid}/environ")).is_ok_and(|it| it.contains(&marker));
    crate::yard::signal(
        yard.processes().into_iter().find(|pid| is_trainer(pid) && is_ours(pid)).unwrap(),
        nix::sys::signal::Signal::SIGKILL,
    );

    let job = until_within(SLOW, "its end", || {
        Some(yard.http("GET /v1/jobs/1?wait=30s", "").1).filter(|it| !it["finished_at"].is_null())
    });
    assert_eq!(json!([job["state"], job["attempt"]]), json!(["succeeded", 2]), "{job:#}");
    assert_contains(text(&job["resumed_from"]), "0-state");
    let model = format!("{}/dog.safetensors", text(&job["output_dir"]));
    assert_eq!(job["outputs"][0]["path"], model);
    assert_contains(&yard.bash(&format!("grep -ao 'lora_unet[a-z_0-9]*' {model} | head -1")).ok(), "lora_unet");
}

#[test]
#[ignore = "needs a checkout of sd-scripts"]
fn the_scripts_for_sdxl_and_flux_take_the_arguments_of_their_recipes_and_share_the_loop_of_sd1() {
    let checkout = std::env::var("TRAINYARD_TEST_SD_SCRIPTS").unwrap();
    let yard = Yard::with_gpus(1);
    yard.write("img/1_a/m", "");
    let parse = "import importlib, sys, train_network\n\
                 script = importlib.import_module(sys.argv[1][:-3])\n\
                 script.setup_parser().parse_args(sys.argv[2:])\n\
                 [trainer] = train_network.NetworkTrainer.__subclasses__()\n\
                 assert trainer.train is train_network.NetworkTrainer.train";
    for (recipe, files) in [("sdxl", "model"), ("flux", "model clip_l t5xxl ae")] {
        let files = files
            .split(' ')
            .map(|name| format!("--set {name}={}/img/1_a/m", yard.work.display()))
            .collect::<Vec<_>>()
            .join(" ");
        let submit = format!("submit --dry-run --recipe lora-{recipe} --cwd {checkout} --set images=img {files}");
        let command: Vec<String> = serde_json::from_value(yard.json(&words(&submit))["command"].take()).unwrap();
        let mut python = yard.program(format!("{checkout}/.venv/bin/python"));
        Running::start(python.current_dir(&checkout).args(["-Bc", parse]).args(&command[3..])).finish_within(SLOW).ok();
    }
}
