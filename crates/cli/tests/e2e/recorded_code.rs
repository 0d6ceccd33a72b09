//! A job runs the code of its submit, and otherwise behaves as one in its user's folder.

use std::fs;

use crate::yard::{GIT, Yard, assert_contains, outcome, text, warning};

const TRAIN: &str = "import model\nprint(model.NAME, open('conf/lr.yaml').read().strip())\n";

fn project() -> Yard {
    let yard = Yard::with_gpus(1);
    yard.write("train.py", TRAIN);
    yard.write("model.py", "NAME = 'old'\n");
    yard.write("conf/lr.yaml", "lr: 1\n");
    yard
}

/// The log of a job that was queued before `edit`, and started after it.
#[track_caller]
fn run_after(yard: &Yard, arguments: &[&str], edit: &str) -> String {
    let id = yard.ok(&[&["submit", "--hold"], arguments].concat()).trim().to_owned();
    yard.bash(edit).ok();
    yard.ok(&["release", &id]);
    yard.output(&id)
}

fn read(yard: &Yard, file: &str) -> String {
    fs::read_to_string(yard.work.join(file)).unwrap()
}

#[test]
fn a_queued_job_runs_the_config_and_the_module_of_its_submit() {
    let yard = project();
    // The edits keep the sizes, and Python has cached the bytecode of the new module.
    let edit = "sed -i s/old/new/ model.py; echo 'lr: 2' >conf/lr.yaml; python3 train.py";
    assert_eq!(run_after(&yard, &["--", "python3", "train.py"], edit), "old lr: 1\n");
    assert_eq!(yard.bash("python3 train.py").ok(), "new lr: 2\n");
    assert_eq!(yard.job("1")["changed_code"], serde_json::json!(["conf/lr.yaml", "model.py"]));
    assert_contains(&yard.ok(&["show", "1"]), "as submitted, from its record: conf/lr.yaml, model.py had changed");

    assert_eq!(yard.output(&yard.rerun(&["1"])), "old lr: 1\n");
    assert_eq!(yard.output(&yard.submit(&[], "python3 train.py")), "new lr: 2\n");
    assert_contains(&yard.ok(&["show", "3"]), "as submitted, in place");
}

#[test]
fn live_code_runs_the_edit() {
    let yard = project();
    let log = run_after(&yard, &["--live-code", "--", "python3", "train.py"], "echo 'print(2)' >train.py");
    assert_eq!(log, "2\n");
    assert_contains(warning(&yard.job("1"), "code_changed"), "it runs train.py as that is now");
    assert_contains(&yard.run(&["submit", "--live-code", "--snapshot", "--", "true"]).stderr, "does not go with");
}

#[test]
fn an_edit_after_the_start_or_between_attempts_is_not_run_either() {
    let yard = project();
    let script =
        "echo $$ >a.pid; until [ -e a.go ]; do sleep .02; done\npython3 train.py\n[ $TRAINYARD_ATTEMPT = 2 ]\n";
    yard.write("run.sh", script);
    yard.ok(&["submit", "--retries", "1", "--", "bash", "run.sh"]);
    yard.pid("a.pid");
    yard.bash("yes 'echo edited;' | head -50 >run.sh; echo 'NAME = 0' >model.py; rm conf/lr.yaml").ok();
    yard.release("a");
    yard.output("1");
    for attempt in ["1", "2"] {
        assert_eq!(yard.ok(&["logs", "1", "--attempt", attempt]), "old lr: 1\n");
    }
}

#[test]
fn code_that_was_removed_moved_or_added_is_as_it_was() {
    let yard = project();
    yard.write("lib/util.py", "WHERE = 'module'\n");
    yard.write("tools/say.py", "import sys; sys.path.append('lib'); import util; print(util.WHERE)\n");
    yard.write("run.sh", "#!/bin/sh -e\ncd \"$(dirname \"$0\")\"\npython3 train.py\npython3 tools/say.py\nls conf\n");
    yard.bash("chmod +x run.sh").ok();
    let edit = "rm -r run.sh model.py tools; mv conf/lr.yaml conf/new.yaml
        mkdir lib/util; echo \"WHERE = 'package'\" >lib/util/__init__.py";
    assert_eq!(run_after(&yard, &["--", "./run.sh"], edit), "old lr: 1\nmodule\nlr.yaml\n");
    assert_eq!(yard.bash("ls . conf | grep -v pycache | xargs").ok(), ".: conf lib train.py conf: new.yaml\n");
}

#[test]
fn the_record_reaches_programs_whose_environment_was_replaced() {
    let yard = project();
    let line = "env -i /bin/cat conf/lr.yaml; LD_PRELOAD=libm.so.6 grep lr \"$PWD/conf/lr.yaml\"
        PYTHONPATH=/x python3 -c 'import os, sys, model; print(model.NAME, os.environ[\"PYTHONPATH\"], sys.path[1])'";
    let log = run_after(&yard, &["--shell", line], "echo 'lr: 22' >conf/lr.yaml; : >model.py");
    assert_eq!(log, "lr: 1\nlr: 1\nold /x /x\n");
}

#[test]
fn data_is_read_as_it_is_and_outputs_land_in_the_folder() {
    let yard = project();
    let files = "table.csv labels.txt train.json results.json data/meta.yaml ../shared.txt";
    yard.bash(&format!("mkdir data; echo old | tee {files}")).ok();
    let line =
        format!("cat {files} fresh.json conf/lr.yaml; pwd; mkdir runs; echo 1 | tee runs/a out.txt results.json");
    let edit = format!("echo new | tee {files} fresh.json; echo 'lr: 2' >conf/lr.yaml");
    yard.write("run.sh", line);
    let log = run_after(&yard, &["--", "sh", "run.sh"], &edit);
    assert_eq!(log, format!("{}lr: 1\n{}\n1\n", "new\n".repeat(7), yard.work.display()));
    assert_eq!(["runs/a", "out.txt", "results.json"].map(|file| read(&yard, file)), ["1\n"; 3]);
}

#[test]
fn a_job_sees_what_it_and_the_jobs_before_it_have_written_but_no_edit() {
    let yard = project();
    yard.write("best.yaml", "none\n");
    let first = yard.submit(&["--hold"], "echo found >best.yaml; echo 'X = 1' >made.py; cat best.yaml");
    let between = yard.submit(&["--after", &first], "true");
    let last = yard.submit(&["--after", &between], "cat best.yaml conf/lr.yaml; python3 -c 'import made'");
    yard.write("conf/lr.yaml", "lr: 2\n");
    yard.ok(&["release", &first]);
    assert_eq!(yard.output(&first), "found\n");
    assert_eq!(yard.output(&last), "found\nlr: 1\n");
    assert_eq!(yard.output(&yard.rerun(&[&last])), "found\nlr: 1\n");

    let again = yard.submit(&["--retries", "1"], "cat best.yaml; echo mine >best.yaml; [ $TRAINYARD_ATTEMPT = 2 ]");
    assert_eq!(yard.output(&again), "mine\n");
}

#[test]
fn a_job_that_rewrites_a_config_leaves_the_users_edit_alone() {
    let yard = project();
    let log =
        run_after(&yard, &["--shell", "sed -i s/lr/rate/ conf/lr.yaml; cat conf/lr.yaml"], "echo mine >conf/lr.yaml");
    assert_eq!((log.as_str(), read(&yard, "conf/lr.yaml").as_str()), ("rate: 1\n", "mine\n"));
    assert_contains(warning(&yard.job("1"), "code_diverted"), "conf/lr.yaml, which had changed since its submit");
    assert_contains(&yard.ok(&["artifacts", "1"]), "conf/lr.yaml");
}

#[test]
fn an_editable_install_is_recorded_also_under_snapshot() {
    let yard = Yard::with_gpus(1);
    yard.write("app/train.py", "import inside, outside; print(inside.V, outside.V)\n");
    // What pip leaves for a `src` layout, and for a flat one.
    let install = r#"python3 -m venv --without-pip ../venv; site=$(echo ../venv/lib/python*/site-packages)
        echo "$PWD/app/src" >$site/__editable__.inside-1.pth
        echo 'import __editable___outside_finder' >$site/__editable__.outside-1.pth
        echo "import os, sys; sys.path.append(os.path.dirname('$PWD/lib/outside'))" >$site/__editable___outside_finder.py"#;
    yard.bash(install).ok();
    let python = yard.root().join("venv/bin/python");
    for flags in [&[][..], &["--snapshot"]] {
        let set = |value| {
            format!(
                "cd {}; echo V={value} | tee app/src/inside/__init__.py lib/outside/__init__.py",
                yard.work.display()
            )
        };
        yard.bash(&format!("mkdir -p app/src/inside lib/outside; {}", set(1))).ok();
        let arguments = [flags, &["--", python.to_str().unwrap(), "train.py"]].concat();
        assert_eq!(run_after(&yard.cd("app"), &arguments, &set(2)), "1 1\n", "{flags:?}");
    }
}

#[test]
fn code_above_the_folder_and_behind_links_is_recorded() {
    let yard = Yard::with_gpus(1);
    yard.write("exp/train.py", "import sys; sys.path += ['../lib', 'linked']; import a, b; print(a.V, b.V)\n");
    yard.bash("mkdir lib far; echo V=1 | tee lib/a.py far/b.py; ln -s ../far exp/linked").ok();
    let log = run_after(&yard.cd("exp"), &["--", "python3", "train.py"], "echo V=2 | tee ../lib/a.py ../far/b.py");
    assert_eq!(log, "1 1\n");
}

#[test]
fn a_submit_from_home_or_beside_much_data_records_only_the_code() {
    let yard = project();
    let files_of = |id: &str| yard.job(id)["spec"]["provenance"]["record"]["files"].clone();
    let crowd =
        "mkdir -p images/a notes; (cd images/a; seq -f %g.json 4000 | xargs touch); seq -f %g.jpg 12000 | xargs touch";
    yard.bash(crowd).ok();
    let edit = "echo 'NAME = 0' >model.py; echo x >conf/lr.yaml";
    assert_eq!(run_after(&yard, &["--", "python3", "train.py"], edit), "old lr: 1\n");
    assert_eq!(files_of("1"), 3);

    yard.bash("rm *.jpg; echo \"NAME = 'home'\" >model.py; touch unrelated.py notes/private.yaml").ok();
    let at_home = yard.with(&[("HOME", yard.work.to_str().unwrap())]);
    assert_eq!(run_after(&at_home, &["--", "python3", "train.py"], edit), "home x\n");
    assert_eq!(files_of("2"), 3);
}

#[test]
fn the_commit_is_that_of_the_submit() {
    let yard = project();
    let commit = yard.bash(&format!("{GIT} commit; git rev-parse HEAD")).ok();
    run_after(&yard, &["--", "python3", "-B", "train.py"], &format!("{GIT} echo 'lr: 3' >conf/lr.yaml; commit"));
    assert_eq!(text(&yard.job("1")["git"]["commit"]), commit.trim());
    assert_contains(&yard.ok(&["verify", "1"]), "intact");
}

#[test]
fn a_static_program_does_not_pass_off_an_edited_config_as_the_submitted_one() {
    let yard = project();
    yard.write("../nothing.c", "int main(void) { return 0; }\n");
    yard.bash("cc -static -o ../static ../nothing.c").ok();
    assert_eq!(run_after(&yard, &["--", "../static"], "true"), "");
    yard.ok(&["submit", "--hold", "--", "../static"]);
    yard.write("conf/lr.yaml", "lr: 2\n");
    yard.ok(&["release", "2"]);
    let job = yard.finished("2");
    assert_eq!(outcome(&job), "failed code 0");
    assert_contains(text(&job["failure"]["summary"]), "use --snapshot");

    assert_eq!(run_after(&yard, &["--", "../static"], "echo 'NAME = 2' >model.py"), "");
    yard.submit(&["--hold"], "../static | cat");
    yard.write("conf/lr.yaml", "lr: 3\n");
    yard.ok(&["release", "4"]);
    assert_eq!(outcome(&yard.finished("4")), "failed code 0");
}

#[test]
fn a_state_folder_with_a_space_and_a_job_that_submits_another_both_work() {
    let yard = project();
    let home = yard.root().join("my home");
    fs::create_dir(&home).unwrap();
    let yard = yard.with(&[("TRAINYARD_HOME", home.to_str().unwrap())]);
    let line = "$TY submit --gpus 0 --shell 'cat conf/lr.yaml; echo $LD_PRELOAD | tr : \\\\n | wc -l'";
    assert_eq!(run_after(&yard, &["--shell", line], "echo 'lr: 2' >conf/lr.yaml"), "2\n");
    assert_eq!(yard.output("2"), "lr: 1\n1\n");
}

#[test]
fn a_job_from_the_api_has_its_code_recorded_too() {
    let yard = project();
    yard.ok(&["daemon", "start"]);
    let body = serde_json::json!({"command": ["python3", "train.py"], "cwd": yard.work, "hold": true});
    let socket = yard.state().join("daemon.sock").display().to_string();
    yard.bash(&format!("curl -fsS --unix-socket '{socket}' http://localhost/v1/jobs -d '{body}'; : >model.py")).ok();
    yard.ok(&["release", "1"]);
    assert_eq!(yard.output("1"), "old lr: 1\n");
}

#[test]
fn a_job_neither_runs_nor_harms_an_edit_by_appending_moving_or_making_its_own() {
    let yard = project();
    yard.write("gen/a.py", "");
    let line = "echo 'seed: 3' >>conf/lr.yaml; cat conf/lr.yaml; mv model.py moved.txt; cat moved.txt
        [ -e conf/local.yaml ] || cp conf/lr.yaml conf/local.yaml; wc -l <conf/local.yaml; rm -r gen && mkdir gen";
    let edit = "echo mine | tee conf/lr.yaml conf/local.yaml model.py gen/b.py";
    yard.write("run.sh", line);
    assert_eq!(run_after(&yard, &["--", "sh", "run.sh"], edit), "lr: 1\nseed: 3\nNAME = 'old'\n2\n");
    assert_eq!(["conf/lr.yaml", "conf/local.yaml", "model.py"].map(|file| read(&yard, file)), ["mine\n"; 3]);
    assert_contains(&yard.ok(&["artifacts", "1"]), "gen/b.py");
}

#[test]
fn what_a_job_builds_from_its_record_is_not_taken_for_a_build_of_the_edit() {
    let yard = Yard::with_gpus(1);
    yard.write("train.c", "int puts(const char *); int main(void) { puts(\"V1\"); }\n");
    let line = "make -s train && ./train";
    assert_eq!(run_after(&yard, &["--shell", line], "sed -i s/V1/V2/ train.c"), "V1\n");
    assert_eq!(yard.output(&yard.submit(&[], line)), "V2\n");
}

#[test]
fn the_many_files_of_an_earlier_job_are_told_from_an_edit_beside_them() {
    let yard = project();
    yard.write("p7.yaml", "stale\n");
    let first = yard.submit(&["--hold", "--live-code"], "for n in $(seq 40); do echo fresh >p$n.yaml; done");
    let edit = format!("echo 'NAME = 0' >model.py; echo x >conf/lr.yaml; $TY release {first}");
    let log = run_after(&yard, &["--after", &first, "--shell", "python3 train.py; cat p7.yaml"], &edit);
    assert_eq!(log, "old lr: 1\nfresh\n");
}

#[test]
fn results_that_jobs_pass_each_other_are_data() {
    let yard = project();
    yard.bash("mkdir option-pricing").ok();
    let yard = yard.cd("option-pricing");
    yard.bash("mkdir data; echo old | tee board.json best_params.json net.json data/prices.txt gate.yaml run.py").ok();
    let append = "cat board.json >b; echo $TRAINYARD_JOB_ID | cat b - >board.json; echo new >best_params.json";
    yard.submit(&["--hold", "--array", "1-2"], append);
    yard.write("option-pricing/show.sh", "cat board.json best_params.json data/prices.txt gate.yaml net.json\n");
    let edit = "echo new | tee data/prices.txt gate.yaml net.json; $TY release 1-2; $TY wait 1-2";
    let log = run_after(&yard, &["--wait-for", "grep -q new gate.yaml", "--", "sh", "show.sh"], edit);
    assert_eq!(log, "old\n1\n2\nnew\nnew\nnew\nold\n");
}

#[test]
fn a_removed_folder_of_results_is_gone_and_one_of_code_can_be_worked_in() {
    let yard = project();
    yard.bash("mkdir -p exp/a tools lib; touch exp/a/config.yaml tools/x.py lib/y.py").ok();
    let line = "[ ! -e exp ] && python3 -c 'import shutil; shutil.copytree(\"tools\", \"copy\")' &&
        echo 1 >tools/out && cd lib && echo 2 >out && ls . ../copy | xargs";
    assert_eq!(run_after(&yard, &["--shell", line], "rm -r exp tools lib"), ".: out y.py ../copy: x.py\n");
    assert_eq!(["tools/out", "lib/out"].map(|file| read(&yard, file)), ["1\n", "2\n"]);
}

#[test]
fn a_job_that_checks_out_a_branch_runs_all_of_that() {
    let yard = project();
    let branches = "commit; git checkout -qb a; echo \"NAME = 'a'\" >model.py; commit
        git checkout -qb b; echo 'lr: b' >conf/lr.yaml; commit; git checkout -q HEAD~2";
    yard.bash(&format!("{GIT} {branches}")).ok();
    let log = run_after(&yard, &["--shell", "git checkout -q b && python3 -B train.py"], "git checkout -q a");
    assert_eq!(log, "a lr: b\n");
}

#[test]
fn a_script_behind_a_link_that_was_turned_is_not_run() {
    let yard = Yard::with_gpus(1);
    yard.bash("mkdir v1 v2; echo 'print(1)' >v1/t.py; echo 'print(2)' >v2/t.py; ln -s v1 now").ok();
    assert_eq!(run_after(&yard, &["--", "python3", "now/t.py"], "echo 'print(3)' >v1/t.py"), "1\n");
    yard.bash("$TY submit --hold -- python3 now/t.py; ln -sfn v2 now; $TY release 2").ok();
    assert_contains(text(&yard.finished("2")["failure"]["summary"]), "now/t.py leads to another file");
}

#[test]
fn an_unchanged_script_looks_as_it_is_and_a_later_library_is_called() {
    let yard = project();
    let wrapper = "int open(const char *path, int flags) { (void)flags; write(1, path, 1); return -1; }\n";
    yard.write("../wrap.c", format!("#include <unistd.h>\n{wrapper}"));
    yard.bash("cc -shared -fPIC -o ../wrap.so ../wrap.c; touch -d 2020-01-01 g.sh").ok();
    let line = "chmod +x g.sh; test -x g.sh && date -r g.sh +%Y; LD_PRELOAD=$LD_PRELOAD:../wrap.so cat x 2>&-; echo";
    assert_eq!(run_after(&yard, &["--shell", line], "true"), "2020\nx\n");
}

#[test]
fn a_config_that_the_command_names_is_recorded_wherever_it_lies() {
    let yard = project();
    yard.write("data/coco.yaml", "old\n");
    assert_eq!(run_after(&yard, &["--", "cat", "data/coco.yaml"], "echo new >data/coco.yaml"), "old\n");
}
