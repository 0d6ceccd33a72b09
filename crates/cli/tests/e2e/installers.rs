//! `install_deps` on the host, with the real uv, pip and micromamba.

mod formats;

use serde_json::json;

use crate::yard::{GIT, Lab, Yard, assert_contains, flip, is_alive, outcome, text, until, warning};

const DEPS: &[&str] = &["--snapshot", "--install-deps"];
const TRAIN: &str = "python train.py";

fn project() -> Yard {
    let yard = Yard::with_gpus(1).with_uv();
    yard.project("p");
    yard.cd("p")
}

/// Whether the job's environment was `building` or `reusing`, and what it has printed.
fn run(yard: &Yard, flags: &[&str], line: &str) -> (String, String) {
    let id = yard.submit(flags, line);
    (yard.output(&id).split(' ').nth(1).unwrap().to_owned(), yard.last_line(&id))
}

fn pair(verb: &str, line: &str) -> (String, String) {
    (verb.to_owned(), line.to_owned())
}

#[test]
#[ignore = "needs uv"]
fn the_same_requirements_are_built_once_and_changed_ones_again() {
    let yard = project();
    assert_eq!(run(&yard, DEPS, TRAIN), pair("building", "tiny 1.0"));
    yard.bash("echo 'print(2)' >>train.py; sed -i 's/$/  # why\r/' requirements.txt").ok();
    assert_eq!(run(&yard, DEPS, TRAIN), pair("reusing", "2"));
    assert_eq!(
        run(&yard, &["--install-deps"], "find $VIRTUAL_ENV ! -type l -perm /222 ! -path '*__pycache__*' | wc -l"),
        pair("reusing", "0")
    );
    // As a Python that is root would leave it.
    let plant = "d=$(echo $VIRTUAL_ENV/lib/*/site-packages/__pycache__); ls $d | grep -c planted; chmod u+w $d; touch $d/planted.pyc";
    assert_eq!([(); 2].map(|()| run(&yard, DEPS, plant)), [(); 2].map(|()| pair("reusing", "0")));
    yard.package("wheel", "wheels", "other", "3.1");
    yard.bash("echo other >>requirements.txt").ok();
    assert_eq!(run(&yard, DEPS, "python -c 'import other; print(other.VERSION)'"), pair("building", "3.1"));

    let [first, second, last] = ["1", "2", "6"].map(|id| yard.manifest(id)["dependencies"].take());
    assert!(first == second && first["sha256"] != last["sha256"]);
    assert_eq!((&last["packages"], &last["installer"]), (&json!(["other==3.1", "tiny==1.0"]), &json!("uv")));
    assert!(text(&last["python"]).starts_with("3."));
    // What an installer prints is not the job's progress.
    assert_eq!(yard.json(&["metrics", "1"]), json!({}));
}

#[test]
#[ignore = "needs uv"]
fn a_build_that_hangs_shows_its_output_holds_no_gpu_and_is_cancelled_and_never_reused() {
    let yard = project();
    yard.slow_down("p");
    let id = yard.submit(DEPS, TRAIN);
    let build = yard.pid("build.pid");
    assert_eq!(yard.until_waiting(&id, "building the environment"), "dependencies");
    yard.until_shown(&["logs", &id], "Creating virtual environment");
    assert_eq!(yard.output(&yard.submit(&[], "echo $CUDA_VISIBLE_DEVICES")), "0\n");
    yard.ok(&["cancel", &id]);
    assert_eq!(yard.finished(&id)["state"], "cancelled");
    assert!(!is_alive(build));
    assert_contains(&yard.ok(&["logs", &id]), "Creating virtual environment");

    let ids = [yard.submit(DEPS, TRAIN), yard.submit(DEPS, TRAIN)];
    until("one to wait for the other", || yard.ok(&["ls"]).contains("waiting for another job").then_some(()));
    yard.release("build");
    let logs = ids.map(|id| yard.output(&id)).concat();
    assert_eq!(["building the", "reusing the", "\ntiny 1.0"].map(|words| logs.matches(words).count()), [1, 1, 2]);
}

#[test]
#[ignore = "needs uv"]
fn a_build_that_fails_fails_the_job_at_once_with_the_installers_words() {
    let yard = project();
    yard.running("blocker", &["--cwd", yard.work.to_str().unwrap()], "");
    yard.bash("echo no-such-package >>requirements.txt").ok();
    let job = yard.finished(&yard.submit(DEPS, TRAIN));
    assert_eq!((outcome(&job), text(&job["failure"]["phase"])), ("failed dependencies null".to_owned(), "preparing"));
    assert_contains(&yard.ok(&["show", "2"]), "no-such-package");
    yard.ok(&["verify", "2"]);
    yard.bash("sed -i '$d' requirements.txt").ok();
    assert_contains(
        text(
            &yard.finished(&yard.submit(&[DEPS, &["--gpus=0"]].concat(), "python -c 'import absent'"))["failure"]["remedy"],
        ),
        "dependency file",
    );
}

#[test]
#[ignore = "needs uv"]
fn requirements_as_powershell_writes_them_are_installed() {
    let yard = project();
    yard.bash("sed 's/$/\r/' requirements.txt | iconv -t UTF-16 >new; mv new requirements.txt").ok();
    assert_eq!(run(&yard, DEPS, TRAIN), pair("building", "tiny 1.0"));
}

#[test]
#[ignore = "needs uv"]
fn an_environment_with_a_damaged_record_is_not_built_over() {
    let yard = project();
    let first = yard.submit(DEPS, "echo $VIRTUAL_ENV");
    let environment = yard.last_line(&first);
    yard.bash(&format!("echo damage >{environment}/../dependencies.json")).ok();
    assert_ne!(yard.last_line(&yard.submit(DEPS, "echo $VIRTUAL_ENV")), environment);
    assert_eq!(run(&yard, DEPS, TRAIN), pair("reusing", "tiny 1.0"));
}

#[test]
#[ignore = "needs uv"]
fn an_altered_environment_is_built_anew_and_a_rerun_keeps_to_the_versions_that_it_had() {
    let yard = project();
    yard.bash("mv wheels ../index; echo tiny >requirements.txt").ok();
    let yard = yard.with(&[("UV_FIND_LINKS", yard.work.join("index").to_str().unwrap())]);
    let vandal = yard.submit(DEPS, &flip("$VIRTUAL_ENV/lib/*/site-packages/__pycache__/tiny.*"));
    yard.output(&vandal);
    assert_contains(&yard.run(&["verify", &vandal]).stdout, "__pycache__/tiny.");
    yard.package("wheel", "../index", "tiny", "2.0");
    let vandal = yard.submit(
        DEPS,
        "python train.py; d=$(echo $VIRTUAL_ENV/lib/*/site-packages); chmod u+w $d; echo 1/0 >$d/sitecustomize.py",
    );
    assert_eq!(yard.last_line(&vandal), "tiny 1.0");
    let next = yard.submit(DEPS, TRAIN);
    assert!(!yard.output(&next).contains("ZeroDivision") && yard.last_line(&next) == "tiny 1.0");
    assert_contains(warning(&yard.job(&next), "repaired"), "sitecustomize.py");

    yard.ok(&["prune", "--cache"]);
    assert_eq!(run(&yard, DEPS, TRAIN), pair("building", "tiny 2.0"));
    assert_eq!(yard.last_line(&yard.rerun(&[&next])), "tiny 1.0");
    assert_eq!(run(&yard, DEPS, TRAIN), pair("reusing", "tiny 2.0"));

    yard.bash("rm ../index/tiny-1*; $TY prune --cache").ok();
    let other = yard.rerun(&[&next]);
    assert_eq!(yard.last_line(&other), "tiny 2.0");
    assert_contains(warning(&yard.job(&other), "not_repeatable"), "tiny==1.0, tiny==2.0");
}

#[test]
#[ignore = "needs uv"]
fn a_pyproject_and_its_lock_are_followed_and_the_project_is_imported_from_each_jobs_own_code() {
    let yard = project();
    let index = yard.work.join("p/wheels");
    let pyproject = format!(
        "[project]\nname = 'mine'\nversion = '1'\ndependencies = ['tiny']\n[build-system]\nrequires = ['absent']\n\
         [tool.uv]\nno-index = true\nfind-links = [{index:?}]"
    );
    yard.write("p/pyproject.toml", pyproject);
    yard.write("p/scripts/train.py", "import mine, tiny\nprint(mine.WORD, tiny.VERSION)");
    let run_with = |word: &str| {
        yard.write("p/src/mine.py", format!("WORD = {word:?}"));
        run(&yard.cd("p/scripts"), DEPS, TRAIN)
    };
    yard.bash(&format!("{GIT} commit")).ok();
    assert_eq!([run_with("a"), run_with("b")], [pair("building", "a 1.0"), pair("reusing", "b 1.0")]);
    yard.bash("uv lock -q").ok();
    yard.package("wheel", "wheels", "tiny", "2.0");
    assert_eq!([run_with("c"), run_with("d")], [pair("building", "c 1.0"), pair("reusing", "d 1.0")]);
    yard.bash("sed -i \"s/\\['tiny'\\]/['tiny>1']/\" pyproject.toml").ok();
    assert_contains(warning(&yard.finished(&yard.submit(DEPS, "true")), "unlocked"), "run `uv lock`");
    assert_eq!(["1", "4"].map(|id| yard.manifest(id)["dependencies"]["file"].take()), ["pyproject.toml", "uv.lock"]);
}

#[test]
#[ignore = "needs Python's venv"]
fn without_uv_venv_and_pip_do_it() {
    let yard = Yard::without_gpus().with(&[("PATH", "/usr/bin:/bin")]);
    yard.project(".");
    yard.write("pyproject.toml", "project.dependencies = ['tiny']");
    yard.bash("mkdir src; touch src/kernel.cu; echo '-e .' >>requirements.txt; mkdir mine; touch mine/__init__.py")
        .ok();
    assert_eq!(
        run(&yard, DEPS, "python train.py; cd /; python -c 'import mine; print(mine.__name__)'"),
        pair("building", "mine")
    );
    assert_eq!(yard.manifest("1")["dependencies"]["installer"], "pip");
    assert_eq!(yard.ok(&["run", "--install-deps", "--", "python", "train.py"]).lines().last(), Some("tiny 1.0"));
}

#[test]
#[ignore = "needs micromamba"]
fn micromamba_builds_an_environment_yml() {
    let yard = Yard::without_gpus().with(&[("PATH", env!("PATH"))]);
    yard.write("pyproject.toml", "project.dependencies = []");
    yard.package("conda", "../channel", "greeter", "1.4");
    let channel = yard.root().join("channel");
    yard.write(
        "environment.yml",
        format!(
            "name: mine\nchannels:\n  - file://{}\n  - nodefaults\ndependencies:\n  - greeter\n",
            channel.display()
        ),
    );
    let line = "echo $(greeter) $(stat -c %h $CONDA_PREFIX/bin/greeter)";
    assert_eq!(
        [(); 2].map(|()| run(&yard, DEPS, line)),
        [pair("building", "greeter 1.4 1"), pair("reusing", "greeter 1.4 1")]
    );
    let dependencies = yard.manifest("2")["dependencies"].take();
    assert_eq!(
        (&dependencies["installer"], &dependencies["packages"]),
        (&json!("micromamba"), &json!(["greeter=1.4=0"]))
    );
}

#[test]
#[ignore = "needs uv"]
fn a_job_still_runs_when_the_agent_or_its_supervisor_is_killed_in_the_checkout_or_the_build() {
    let lab = Lab::new();
    let host = Yard::without_gpus().with_uv();
    // Its first fetch waits to be released.
    let git = format!(
        "#!/bin/sh\ncase \"$*\" in *fetch*) echo $$ >>{0}/git.pid; until [ -e {0}/git.go ]; do sleep .02; done; esac\nexec /usr/bin/git \"$@\"",
        lab.work.display()
    );
    lab.write("bin/git", git);
    lab.project("p");
    lab.slow_down("p");
    lab.bash(&format!("{GIT} chmod +x bin/git; cd p; commit")).ok();
    let mut node = lab.join_from(&host, &lab.url(), "far", &[]);
    let path = lab.work.join("bin");
    let id = lab.submit(&["--repo", "p", "--install-deps", "--gpus=0", "--path", path.to_str().unwrap()], TRAIN);
    let follower = lab.start(&["logs", "-f", &id]);

    for phase in ["git", "build"] {
        let first = lab.pid(&format!("{phase}.pid"));
        node.restart();
        let climb = format!(
            "p={first}; until [ $(cat /proc/$p/comm) = ty-supervisor ]; do p=$(awk '/PPid/ {{print $2}}' /proc/$p/status); done; kill -9 $p"
        );
        lab.until_node("far", "ready");
        assert!(is_alive(first));
        lab.bash(&climb).ok();
        until("it to begin again", || {
            (lab.written(&format!("{phase}.pid")).lines().count() > 1 && !is_alive(first)).then_some(())
        });
        node.restart();
        lab.release(phase);
    }
    assert_eq!((lab.last_line(&id), &lab.job(&id)["attempt"]), ("tiny 1.0".to_owned(), &json!(1)));
    assert!(follower.finish().ok().ends_with(&lab.output(&id)));
    lab.ok(&["verify", &id]);
}

#[test]
#[ignore = "needs uv"]
fn a_member_of_a_workspace_follows_its_lock_and_imports_the_other_members_from_its_own_code() {
    let yard = project();
    let member =
        |name: &str, needs: &str| format!("[project]\nname = '{name}'\nversion = '1'\ndependencies = [{needs}]\n");
    let index = yard.work.join("p/wheels");
    yard.write(
        "p/pyproject.toml",
        format!("[tool.uv]\nno-index = true\nfind-links = [{index:?}]\nworkspace.members = ['app', 'lib']"),
    );
    yard.write("p/app/pyproject.toml", member("app", "'lib'") + "[tool.uv.sources]\nlib = { workspace = true }");
    yard.write("p/lib/pyproject.toml", member("lib", "'tiny'") + "[build-system]\nrequires = ['absent']");
    yard.write("p/app/train.py", "import src, tiny\nprint(src.WORD, tiny.VERSION)");
    yard.bash(&format!("{GIT} commit")).ok();
    let unlocked = yard.finished(&yard.cd("p/app").submit(DEPS, TRAIN));
    assert_contains(text(&unlocked["failure"]["summary"]), "run `uv lock`");

    yard.bash("uv lock -q").ok();
    let run_with = |word: &str| {
        // A package may itself be called src.
        yard.write("p/lib/src/__init__.py", format!("WORD = {word:?}"));
        run(&yard.cd("p/app"), DEPS, TRAIN)
    };
    assert_eq!([run_with("a"), run_with("b")], [pair("building", "a 1.0"), pair("reusing", "b 1.0")]);
}
