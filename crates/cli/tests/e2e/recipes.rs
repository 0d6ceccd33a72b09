//! Recipes, and the tokens that are limited to them.

use serde_json::{Value, json};

use crate::yard::{Lab, Yard, assert_contains, outcome, repository, text, words};

const RECIPE: &str = r#"
description = "Copies a caption"
shell = 'printf "%s|" {{word}} {{loud}} {{steps}}; cat {{images}}/caption > {{output_dir}}/{{name}}.bin'
expect = ["{{name}}.bin"]
gpus = 0
env = { API_KEY = "hush-hush" }

[params]
name = { type = "string", pattern = "^[a-z]+$" }
images = { type = "dir", under = "ROOT/images" }
steps = { type = "int", default = 10, min = 1 }
loud = { type = "bool", default = false, flag = "--loud" }
word = "hello"

[presets.smoke]
params = { steps = 1 }
env = { OTHER_KEY = "hush-hush" }
"#;
const AWKWARD: &str = "$(touch pwned) `x` '\"; {{steps}} {{output_dir}}\n<!channel> *b*";

fn furnish(yard: &Yard) {
    yard.write("../home/recipes/copy.toml", RECIPE.replace("ROOT", yard.work.to_str().unwrap()));
    yard.write("images/dog/caption", "a dog");
    yard.write("private/caption", "private");
}

fn request(params: &Value) -> String {
    json!({ "recipe": "copy", "params": params }).to_string()
}

fn fields(answer: &Value) -> Vec<&str> {
    answer["error"]["fields"].as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn a_recipe_runs_with_its_values_as_text_and_is_described_without_its_secrets() {
    let yard = Yard::without_gpus();
    furnish(&yard);
    let set = format!("word={AWKWARD}");
    let id = yard.ok(&[
        &words("submit --recipe copy --preset smoke --set name=m --set images=images/dog --set")[..],
        &[&set],
    ]
    .concat());
    assert_eq!(yard.output(id.trim()).trim(), format!("{AWKWARD}|1|"));
    let (status, job) =
        yard.http("POST /v1/jobs", &request(&json!({"name": "m", "images": "dog", "word": AWKWARD, "loud": true})));
    assert_eq!((status, text(&job["name"]), text(&job["spec"]["provenance"]["recipe"])), (201, "copy", "copy"));
    assert_eq!(yard.output("2").trim(), format!("{AWKWARD}|--loud|10|"));

    let listed = yard.json(&["recipe", "ls"]);
    let all = yard.http("GET /v1/recipes", "").1;
    assert_eq!(listed, all["items"]);
    let copy = yard.json(&["recipe", "show", "copy"]);
    assert_eq!((&copy, &copy["schema"]["required"]), (&listed[0], &json!(["name", "images"])));
    assert_eq!(copy["schema"]["properties"]["steps"], json!({"type": "integer", "default": 10, "minimum": 1}));
    assert_contains(&yard.ok(&["recipe", "show", "copy"]), "a whole number of at least 1");
    assert!(![all, yard.job("2"), yard.manifest("2")].iter().any(|shown| shown.to_string().contains("hush")));
}

#[test]
fn every_bad_parameter_is_named_at_once() {
    let yard = Yard::without_gpus();
    furnish(&yard);
    yard.ok(&["daemon", "start"]);
    let body = json!({
        "recipe": "copy", "preset": "fast", "gpus": "x",
        "params": {"step": 1, "steps": 0, "loud": "yes", "images": "absent", "word": {"type": "string"}},
    });
    let (status, answer) = yard.http("POST /v1/jobs", &body.to_string());
    let expected = "gpus params.images params.loud params.name params.step params.steps params.word preset";
    assert_eq!((status, fields(&answer).join(" ").as_str()), (422, expected));
    assert_eq!(answer["error"]["fields"]["params.step"], "unknown parameter (did you mean steps?)");
    assert_eq!(yard.run(&words("submit --recipe copy --set steps=0 --set images=absent")).fails(2).lines().count(), 3);
    assert_contains(&yard.run(&words("submit --recipe cpy")).fails(2), "unknown recipe (did you mean copy?)");
    assert_eq!(fields(&yard.http("POST /v1/jobs", r#"{"recipe": "../config"}"#).1), ["recipe"]);

    yard.write("../home/recipes/broken.toml", "shell = 'x {{n}}'\n[params]\nn = { type = 'int', default = 'a' }");
    let listed = yard.run(&["recipe", "ls"]);
    assert_contains(&listed.stderr, "broken.toml:3:1: params.n: expected a whole number");
    assert_contains(&listed.ok(), "Copies a caption");
    assert_eq!(yard.ids(&[]), [0; 0]);
}

#[test]
fn under_holds_against_dots_and_links_also_when_they_come_after_the_submit() {
    let yard = Yard::without_gpus();
    furnish(&yard);
    yard.bash("ln -s ../private images/out; ln -s dog images/in; mkdir images2; cp -r images/dog images/late; $TY daemon start").ok();
    let sibling = yard.work.join("images2");
    for images in
        ["../private", "dog/../../private", "out", "out/absent", "/etc", sibling.to_str().unwrap(), "dog/caption"]
    {
        let (status, answer) = yard.http("POST /v1/jobs", &request(&json!({"name": "m", "images": images})));
        assert_eq!((status, fields(&answer)), (422, vec!["params.images"]), "{images}");
    }
    let submit =
        |images: &str| yard.ok(&words(&format!("submit --recipe copy --hold --set name=m --set images={images}")));
    assert_eq!([submit("in"), submit("late")], ["1\n", "2\n"]);
    yard.bash("rm -r images/late; ln -s ../private images/late; $TY release 1 2").ok();
    yard.output("1");
    let job = yard.finished("2");
    assert_eq!((outcome(&job).as_str(), text(&job["failure"]["phase"])), ("failed start null", "preparing"));
    assert_contains(text(&job["failure"]["summary"]), "by a symbolic link");

    // Through a link that stays inside, to one that does not.
    yard.bash("mkdir images/a images/b; ln -s ../b images/a/b; ln -s ../../private/caption images/b/caption").ok();
    assert_contains(
        &yard.run(&words("run --recipe copy --set name=m --set images=a")).stderr,
        "images/b/caption, which leads out",
    );
}

#[test]
fn a_submit_that_is_sent_again_gives_its_job_whatever_has_become_of_the_recipe() {
    let yard = Yard::without_gpus();
    furnish(&yard);
    yard.ok(&["daemon", "start"]);
    let send = |key: &str| {
        yard.http(&format!("POST /v1/jobs\nIdempotency-Key: {key}"), &request(&json!({"name": "m", "images": "dog"})))
    };
    assert_eq!(send("a").0, 201);
    yard.bash("rm ../home/recipes/copy.toml").ok();
    assert_eq!((send("a").1["id"].as_u64(), fields(&send("b").1)), (Some(1), vec!["recipe"]));
}

#[test]
fn a_token_that_is_limited_to_recipes_can_run_nothing_else() {
    let lab = Lab::new();
    furnish(&lab);
    assert_contains(&lab.run(&words("token create x --role user --recipe cpy")).fails(2), "did you mean copy?");
    assert_contains(&lab.run(&words("token create x --role admin --recipe copy")).fails(2), "role user");
    let token = lab.ok(&words("token create shop --role user --user root --recipe copy")).trim().to_owned();
    let earlier = lab.submit(&lab.anywhere(&["--hold"]), "true");

    let good = json!({"recipe": "copy", "params": {"name": "m", "images": "dog"}, "name": "n", "tag": {"a": "b"}, "unique": true});
    let with = |key: &str, value: Value| {
        let mut body = good.clone();
        body[key] = value;
        lab.request(&token, "POST /v1/jobs", &body.to_string()).0
    };
    let keys = trainyard_model::spec::Draft::KEYS.into_iter().chain(["origin", "provenance"]);
    for key in keys.filter(|key| !["params", "name", "tag", "now", "unique"].contains(key)) {
        assert_eq!([json!("x"), json!([]), json!({"A": "b"})].map(|value| with(key, value)), [403; 3], "{key}");
    }
    assert_eq!([json!("script"), Value::Null].map(|recipe| with("recipe", recipe)), [403; 2]);
    let redeclared = json!({"name": "m", "images": {"type": "dir", "default": "/etc"}});
    assert_eq!(
        [redeclared, json!({"name": ["a", "b"], "images": "dog"})].map(|params| with("params", params)),
        [422; 2]
    );
    let rerun = format!("jobs/{earlier}/rerun");
    for route in
        ["sweeps", "jobs/edit", "jobs/hold", "jobs/release", &rerun, "content", "content/missing", "data", "prune"]
    {
        assert_eq!(lab.request(&token, &format!("POST /v1/{route}"), &good.to_string()).0, 403, "{route}");
    }
    assert_eq!(lab.ids(&[]), [1]);

    let shop = lab.client(&token);
    let _node = lab.join("a", 0, &[]);
    assert_eq!(shop.json(&["recipe", "ls"]).as_array().unwrap().len(), 1);
    assert_eq!(shop.ok(&words("run --recipe copy --set name=m --set images=dog")).trim(), "hello|10|");
    assert_contains(&shop.run(&words("submit -- true")).fails(1), "limited to recipes");
    // The server cannot see a node's links, so the node has to.
    lab.bash("ln -s ../private images/out").ok();
    assert_contains(&shop.run(&words("run --recipe copy --set name=m --set images=out")).stderr, "symbolic link");
}

#[test]
fn the_example_client_submits_follows_and_downloads() {
    let lab = Lab::new();
    furnish(&lab);
    let token = lab.ok(&words("token create shop --role user --user root --recipe copy"));
    let _node = lab.join("a", 0, &[]);
    let client = |arguments: &str| {
        lab.client(token.trim()).bash(&format!("python3 {}/examples/client.py {arguments}", repository().display()))
    };
    assert_contains(&client("copy name=M images=dog").fails(1), "params.name: expected text that matches");
    assert_eq!(client("copy name=model images=dog").ok(), "job-1/model.bin\n");
    assert_eq!(lab.bash("cat job-1/model.bin").ok(), "a dog");
}

#[test]
fn the_script_recipe_runs_in_the_named_checkout_and_can_be_copied_out() {
    let yard = Yard::with_gpus(2);
    let submit = |flags: &str| yard.run(&words(&format!("run --recipe script --set config=small.yaml {flags}")));
    yard.write("small.yaml", "");
    assert_contains(&submit("").fails(125), "[checkouts]");

    let script =
        "import os, sys\nprint(os.environ['PYTHONPATH'], os.environ['PYTORCH_CUDA_ALLOC_CONF'], *sys.argv[1:])";
    yard.write("code/train.py", script);
    let work = yard.work.display();
    let checkouts = format!("[checkouts]\nscript = '{}/code'\n", yard.work.display());
    yard.configure(&checkouts);
    assert_eq!(submit("").ok(), format!("{work}/code expandable_segments:True --config {work}/small.yaml\n"));
    yard.configure(&(checkouts + "[defaults]\nenv = { PYTORCH_CUDA_ALLOC_CONF = 'mine' }"));
    assert_contains(&submit("").ok(), "/code mine --config");
    assert_contains(&submit("-- --seed 1").ok(), "small.yaml --seed 1");
    assert_contains(&submit("--set script=absent.py").fails(125), "has no absent.py");
    yard.bash("install -D /bin/echo code/.venv/bin/torchrun").ok();
    assert_contains(&submit("--gpus 2").ok(), "--nproc_per_node=2");

    yard.bash(r#"mkdir ../home/recipes; "$TY" recipe show script --toml > ../home/recipes/script.toml"#).ok();
    yard.bash("sed -i s/--config\\\"/--cfg\\\"/ ../home/recipes/script.toml").ok();
    assert_contains(&submit("").ok(), "mine --cfg");
}

#[test]
fn a_lora_recipe_catches_a_misnamed_image_folder_before_it_is_queued() {
    let yard = Yard::with_gpus(1);
    for image in &["bad/dog/1.png", "good/10_dog/1.png", "sdxl_train_network.py"] {
        yard.write(image, "");
    }
    let submit = |images: &str| {
        yard.run(&words(&format!("submit --dry-run --recipe lora-sdxl --cwd . --set model=/m --set images={images}")))
    };
    ["bad", "good/10_dog"]
        .iter()
        .for_each(|images| assert_contains(&submit(images).fails(2), "REPEATS_NAME, like 10_dog"));
    assert_contains(&submit("good").ok(), " sdxl_train_network.py --network_module=networks.lora");
}

/// The `sd_scripts` suite shows the same of the real scripts.
#[test]
fn a_lora_recipe_and_its_copy_make_the_steps_that_were_asked_for_across_resumes() {
    let yard = Yard::with_gpus(4);
    yard.write("img/10_dog/1.png", "");
    yard.write("train_network.py", include_str!("../scripts/tiny_sd_loop.py"));
    for script in ["sdxl_train_network.py", "flux_train_network.py"] {
        yard.write(script, "import train_network\ntrain_network.main()");
    }
    yard.bash(r#"mkdir ../home/recipes; "$TY" recipe show lora-sdxl --toml > ../home/recipes/copy.toml"#).ok();
    let submit = |recipe: &str| {
        let model = yard.work.join("img/10_dog/1.png");
        let line =
            format!("submit --cwd . --retries 2 --set images=img --set model={} --recipe {recipe}", model.display());
        yard.ok(&words(&line)).trim().to_owned()
    };

    let flux = "lora-flux --set clip_l=train_network.py --set t5xxl=train_network.py --set ae=train_network.py";
    for id in ["lora-sd1", "lora-sdxl", flux, "copy"].map(submit) {
        let job = yard.finished(&id);
        assert_eq!(json!([job["state"], job["attempt"]]), json!(["succeeded", 3]), "{job:#}");
        assert_contains(text(&job["resumed_from"]), "lora-step00001200-state");
        assert_contains(&yard.ok(&["logs", &id]), "the weights have had 1500 steps");
    }

    // A loop that the recipe does not know must not be trained on from a wrong step.
    yard.bash("sed -i 's/for epoch in/for _ in/' train_network.py").ok();
    let job = yard.finished(&submit("lora-sd1"));
    assert_contains(text(&job["failure"]["summary"]), "cannot resume at step");
}
