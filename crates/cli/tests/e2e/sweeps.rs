//! Many jobs from one submit.

use serde_json::json;

use crate::yard::{Yard, assert_contains, outcome, words};

#[test]
fn a_sweep_runs_every_combination_and_its_name_stands_for_them_all() {
    let yard = Yard::without_gpus();
    let odd = "$(false) 'x' {{index}}";
    let set = format!("note={odd}");
    let line = r#"printf '%s|' {{lr}} {{index}} {{note}} "$E""#;
    let flags = [
        "submit",
        "--name",
        "grid",
        "--sweep",
        "lr=1e-3,a b",
        "--array",
        "0-1",
        "--set",
        &set,
        "--env",
        "E={{lr}}",
        "--shell",
        line,
    ];
    assert_contains(&yard.ok(&[&flags[..], &["--dry-run"]].concat()), "array = \"0-1\"");
    assert_eq!(yard.ok(&flags), "1\n2\n3\n4\n");
    yard.ok(&["wait", "@grid"]);
    for (id, (lr, index)) in ["1", "2", "3", "4"].into_iter().zip([("1e-3", 0), ("1e-3", 1), ("a b", 0), ("a b", 1)]) {
        assert_eq!(yard.output(id).trim_end(), format!("{lr}|{index}|{odd}|{lr}|"));
    }
    assert_eq!(yard.job("3")["spec"]["params"], json!({"lr": "a b", "index": "0", "note": odd}));
    assert_contains(&yard.run(&["show", "1-3"]).fails(2), "names several jobs");
    assert_eq!(yard.ids(&["@grid"]), [1, 2, 3, 4]);
}

#[test]
fn a_value_in_quotes_keeps_its_commas() {
    let yard = Yard::without_gpus();
    let ids = yard.ok(&["submit", "--sweep", "t='q,v','q,k,v'", "--", "echo", "{{t}}"]);
    assert_eq!(ids.lines().map(|id| yard.output(id)).collect::<Vec<_>>(), ["q,v\n", "q,k,v\n"]);
}

#[test]
fn a_sweep_that_makes_no_sense_is_refused_and_nothing_is_queued() {
    let yard = Yard::without_gpus();
    let cases = [
        ("--array 1-100001 -- true", "100001 jobs is above the limit of 100000"),
        ("--array 1-4000000000 --sweep a=1,2 -- echo {{a}}", "8000000000 jobs is above the limit"),
        ("--after 7 -- true", "after: there is no job 7"),
        ("--input m=7:x -- echo {{m}}", "input.m: there is no job 7"),
        ("--array 5-1 -- true", "the range 5-1 is empty"),
        ("--after 5-1 -- true", "the range 5-1 is empty"),
        ("--sweep lr=1,2 -- echo {{LR}}", "sweep.lr: the command never uses {{lr}}; it has {{LR}}"),
        ("--set lr=1 --name {{lr}} -- true", "params.lr: the command never uses {{lr}}"),
        ("--sweep lr=1 --sweep lr=2 -- echo {{lr}}", "--sweep lr is given twice"),
        ("--sweep p=nowhere,true -- {{p}}", "\"nowhere\" is not on PATH"),
        ("--max-running 2 -- true", "this is a single job"),
    ];
    for (flags, reason) in cases {
        assert_contains(&yard.run(&words(&format!("submit {flags}"))).fails(2), reason);
    }
    for (route, body, field) in [
        ("sweeps", r#"{"shell": "true", "array": "1-100001"}"#, "array"),
        ("sweeps", r#"{"shell": "x {{a}}", "params": {"a": [1], "b": [2]}}"#, "sweep.b"),
        ("sweeps", r#"{"shell": "true", "array": "1-2", "after": [9]}"#, "after"),
        ("jobs", r#"{"shell": "true", "array": "1-2"}"#, "sweep"),
    ] {
        let (status, answer) = yard.http(&format!("POST /v1/{route}"), body);
        assert!(status == 422 && answer["error"]["fields"][field].is_string(), "{answer}");
    }
    assert!(yard.ids(&[]).is_empty());
}

#[test]
fn the_api_makes_a_sweep_once_however_often_it_is_sent() {
    let yard = Yard::without_gpus();
    yard.ok(&["daemon", "start"]);
    let body = r#"{"command": ["echo", "{{lr}}", "{{tag}}"], "params": {"lr": [0.5, 2], "tag": "x"}}"#;
    let [first, again] = [(); 2].map(|()| yard.http("POST /v1/sweeps\nIdempotency-Key: k", body));
    assert_eq!((first.0, &first.1["items"]), (201, &json!([{"id": 1}, {"id": 2}])));
    assert_eq!((first, yard.ids(&[])), (again, vec![1, 2]));
    assert_eq!(["1", "2"].map(|id| yard.output(id)), ["0.5 x\n", "2 x\n"]);
}

#[test]
fn max_running_holds_across_a_restart_and_can_be_edited() {
    let yard = Yard::without_gpus();
    yard.ok(&[
        "submit",
        "--name",
        "s",
        "--array",
        "1-6",
        "--max-running",
        "2",
        "--shell",
        "until [ -e {{index}}.go ]; do sleep .02; done",
    ]);
    let started = || yard.ids(&words("@s --state preparing,running"));
    assert_eq!(yard.until_waiting("3", "its sweep has 2 jobs under way, and max_running is 2"), "max_running");
    yard.kill_daemon();
    yard.ok(&words("edit 6 --priority 1"));
    yard.ok(&["run", "--", "true"]);
    assert_eq!(started(), [1, 2]);
    yard.release("1");
    yard.finished("1");
    assert_eq!(started(), [2, 6]);
    yard.ok(&words("edit @s --max-running 4"));
    assert_eq!(started(), [2, 3, 4, 6]);
}

#[test]
fn the_largest_sweep_is_one_line_of_ls_and_is_held_and_cancelled_as_one() {
    let yard = Yard::with_gpus(1);
    let ids = yard.ok(&[
        "submit",
        "--name",
        "big",
        "--array",
        "1-100000",
        "--tag",
        "t=1",
        "--shell",
        "[ {{index}} = 1 ] || sleep 60",
    ]);
    assert_eq!(ids.lines().count(), 100_000);
    let single = yard.submit(&["--name", "single"], "true");
    yard.until_state("2", "running");
    yard.finished("1");
    let listing = yard.ok(&["ls"]);
    assert_eq!(listing.lines().count(), 3, "{listing}");
    assert_contains(&listing, "1-100000  big     running");
    assert_contains(&listing, "1 running, 99998 queued, 1 succeeded");
    assert_eq!((yard.ids(&[]).len(), yard.ok(&["ls", "@big"]).lines().count()), (100, 101));
    assert_eq!(yard.json(&["why", &single])["place"], 99_999);

    assert_contains(&yard.run(&["hold", "@big"]).stderr, "held 99998 of 100000 jobs");
    yard.kill_daemon();
    assert_eq!(yard.json(&["why", &single])["place"], 1);
    yard.ok(&["cancel", "@big"]);
    assert_eq!(outcome(&yard.finished(&single)), "succeeded 0");
    yard.until_shown(&["ls"], "99999 cancelled, 1 succeeded");
}
