//! Jobs that come after others, and take their files.

use std::path::Path;

use crate::yard::{Lab, Yard, assert_contains, outcome, text, until, words};

const MAKE: &str = "cd {{output_dir}}; head -c 3000000 /dev/urandom >best.pt; mkdir -p hf/sub; echo a >hf/a; echo echo b >hf/sub/b; chmod +x hf/sub/b; sha256sum <best.pt";

#[test]
fn a_failure_cancels_all_that_depend_on_it_but_a_retry_does_not() {
    let yard = Yard::without_gpus();
    let first = yard.running("a", &words("--retries 1"), "exit 3");
    let other = yard.running("b", &[], "");
    let second = yard.submit(&["--after", &other, "--after", &first], "true");
    yard.ok(&["submit", "--array", "1-30", "--after", &second, "--", "true"]);
    yard.release("a");
    assert_contains(&yard.run(&["wait", &second]).fails(1), "cancelled: job 1 failed, so this one will not run");
    assert_eq!((yard.job(&first)["attempt"].as_u64(), yard.ids(&words("--state cancelled")).len()), (Some(2), 31));
    assert_contains(&yard.ok(&["show", "33"]), "job 3 was cancelled");
    assert_eq!(outcome(&yard.job(&yard.submit(&["--after", &first], "true"))), "cancelled null");
}

#[test]
fn an_input_on_the_same_node_is_used_where_it_is() {
    let yard = Yard::with_gpus(1);
    let maker = yard.running("a", &words("--artifact here.txt"), &format!("echo one >here.txt; {MAKE}"));
    let user = yard.submit(&words("--input model=@a:*.pt --input note=1:here.txt"), "echo {{model}}; cat {{note}}");
    yard.release("a");
    assert_eq!(yard.output(&user), format!("{}/best.pt\none\n", text(&yard.job(&maker)["output_dir"])));

    yard.bash(&format!("echo two >here.txt; cd {}; rm best.pt; echo z >hf/a", text(&yard.job(&maker)["output_dir"])))
        .ok();
    for (glob, problem) in [
        ("best.pt", "best.pt: No such file"),
        ("hf", "hf/a has changed"),
        ("here.txt", "here.txt has changed since job 1 ended"),
        ("*.bin", "no file of job 1 matches *.bin; it has "),
        ("hf/*", "hf/* matches 2 things of job 1, and must match one: hf/a, hf/sub"),
    ] {
        let job = yard.finished(&yard.submit(&["--input", &format!("x=1:{glob}")], "cat {{x}}"));
        assert_eq!((outcome(&job).as_str(), text(&job["failure"]["phase"])), ("failed input null", "preparing"));
        assert_contains(text(&job["failure"]["summary"]), problem);
    }
}

#[test]
fn an_input_comes_from_another_node_and_waits_for_it_without_a_gpu() {
    let lab = Lab::new();
    let mut a = lab.join("a", 1, &[]);
    let b = lab.join("b", 1, &[]);
    let sum = lab.output(&lab.submit(&words("--clean-env --node a"), MAKE));
    let fetch = |token: &str| lab.request(token, "GET /v1/jobs/1/artifacts", "").0;
    assert_eq!(fetch(&b.token), 403);
    let eve = lab.client(&lab.token("eve", "user"));
    assert_contains(&eve.run(&words("submit --input m=1:hf -- ls {{m}}")).fails(1), "job 1 belongs to");

    a.agent.kill();
    lab.until_node("a", "unreachable");
    let flags = words("--clean-env --node b --input model=1:best.pt --input dir=1:hf");
    let [cancelled, user] =
        [(); 2].map(|()| lab.submit(&flags, "sha256sum <{{model}}; cat {{dir}}/a; {{dir}}/sub/b; echo {{dir}}"));
    assert_eq!(lab.until_waiting(&cancelled, "on a, which is unreachable"), "input");
    lab.ok(&["cancel", &cancelled]);
    assert_eq!(outcome(&lab.finished(&cancelled)), "cancelled null");
    lab.ok(&words("run --clean-env --node b -- true"));

    a.restart();
    let log = lab.output(&user);
    let copy = Path::new(log.strip_prefix(&format!("{sum}a\nb\n")).unwrap().trim());
    assert!(copy.starts_with(&b.host.home) && copy.ends_with("hf"), "{log}");
    until("the copy to be removed", || (!copy.exists()).then_some(()));
    assert_eq!(fetch(&b.token), 403);

    a.agent.kill();
    let late = lab.submit(&flags, "ls {{model}} {{dir}}");
    lab.ok(&words("node remove a"));
    assert_contains(text(&lab.finished(&late)["failure"]["summary"]), "on a, which has been removed");
}

#[test]
fn a_final_model_goes_before_those_in_its_checkpoints() {
    let yard = Yard::without_gpus();
    let save = "cd {{output_dir}}; mkdir step-1; echo early >step-1/model; echo early >step-1/state; echo final >model";
    let trained = yard.submit(&[], save);
    let take = |glob: &str| yard.submit(&["--input", &format!("m={trained}:{glob}")], "cat {{m}}");
    assert_eq!(["model", "./model", "state"].map(|glob| yard.output(&take(glob))), ["final\n", "final\n", "early\n"]);
    assert_eq!(yard.finished(&take("./state"))["failure"]["kind"], "input");
    yard.bash(&format!("rm {}/step-1/model", text(&yard.job(&trained)["output_dir"]))).ok();
    yard.ok(&["verify", "2"]);
}
