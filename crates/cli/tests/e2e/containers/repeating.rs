//! The whole promise, across two hosts that share no folder.

use super::{PYTHON, Podman};
use crate::yard::{GIT, Host, Running, assert_contains, flip, repository, text, warning};

#[test]
#[ignore = "needs root and podman"]
fn a_dirty_tree_trains_on_another_host_and_a_rerun_gives_the_same_model_when_its_source_is_gone() {
    let head = Host::new("head", 0);
    let node = Podman::new("gpu1", 0);
    node.import(&node, &["py"]);
    head.link(&node.host, 1);
    let server = head.start(&["server", "--listen", "0.0.0.0:7070"]);
    server.until_printed("listens on");
    let token = head.token("gpu1", "node");
    let _agent =
        Running::start(node.command(&["agent", "--server", "https://head:7070"]).env("TRAINYARD_TOKEN", token));
    head.until_node("gpu1", "ready");

    // Each host has a /home of its own.
    head.project("p");
    let example = repository().join("examples/train.py");
    let corpus = repository().join("README.md");
    let set_up = format!(
        "{GIT} mv p ~; cp {} ~/corpus.md; cd ~/p; commit; cp {} model.py; echo 'import model; model.main()' >>train.py; $TY data add corpus ~/corpus.md",
        corpus.display(),
        example.display()
    );
    head.bash(&set_up).ok();
    let submit = |more: &str| {
        let train = "python3 train.py --text {{corpus}}/corpus.md --steps 20";
        head.bash(&format!("cd ~/p; $TY submit --gpus 0 --snapshot --install-deps --data corpus {more} -- {train}"))
            .ok()
            .trim()
            .to_owned()
    };
    let ids = [submit(""), submit(&format!("--image {PYTHON}"))];
    let model = |id: &str| {
        assert_contains(&head.output(id), "\ntiny 1.0\n");
        head.bash(&format!("$TY get {id} model.json --to got/{id} >&2; cat got/{id}/model.json")).ok()
    };
    let models = ids.each_ref().map(|id| model(id));
    assert!(models[0].len() > 1000 && head.job("1")["git"]["dirty"] == true);
    node.bash("test ! -e ~/p").ok();

    head.bash("rm -r ~/p ~/corpus.md; $TY data rm corpus; $TY prune").ok();
    for (id, first) in ids.iter().zip(models) {
        node.bash(&flip("/var/lib/trainyard/cache/root/data-*/files/corpus.md")).ok();
        let again = head.rerun(&[id]);
        assert!(model(&again) == first);
        assert_contains(warning(&head.job(&again), "repaired"), "corpus.md");
        head.ok(&["verify", id]);
        node.bash(&flip(&format!("{}/model.json", text(&head.job(id)["output_dir"])))).ok();
        let found = head.run(&["verify", id]);
        assert!(
            found.code == Some(1)
                && found.stdout.lines().any(|it| it.starts_with("changed") && it.contains("model.json"))
        );
    }
}
