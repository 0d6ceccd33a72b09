//! The real sd-scripts, on the CPU, as a service would drive it.

use std::time::Duration;

use serde_json::{Value, json};

use crate::yard::{Running, Yard, assert_contains, repository, text, until_within};

const SLOW: Duration = Duration::from_mins(10);

#[test]
#[ignore = "needs a checkout of sd-scripts"]
fn a_lora_is_trained_through_the_api_and_resumes_from_its_saved_state() {
    let (checkout, yard) = (std::env::var("TRAINYARD_TEST_SD_SCRIPTS").unwrap(), Yard::with_gpus(1));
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
fn the_scripts_for_sdxl_and_flux_take_the_arguments_of_their_recipes() {
    let (checkout, yard) = (std::env::var("TRAINYARD_TEST_SD_SCRIPTS").unwrap(), Yard::with_gpus(1));
    yard.write("img/1_a/m", "");
    let parse =
        "import importlib, sys; importlib.import_module(sys.argv[1][:-3]).setup_parser().parse_args(sys.argv[2:])";
    for (recipe, files) in [("sdxl", "model"), ("flux", "model clip_l t5xxl ae")] {
        let files = files
            .split(' ')
            .map(|name| format!("--set {name}={}/img/1_a/m", yard.work.display()))
            .collect::<Vec<_>>()
            .join(" ");
        let submit = format!("submit --dry-run --recipe lora-{recipe} --cwd {checkout} --set images=img {files}");
        let command: Vec<String> =
            serde_json::from_value(yard.json(&crate::yard::words(&submit))["command"].take()).unwrap();
        let mut python = yard.program(format!("{checkout}/.venv/bin/python"));
        Running::start(python.current_dir(&checkout).args(["-Bc", parse]).args(&command[1..])).finish_within(SLOW).ok();
    }
}
