//! What a script asks of git and of the folders around it, in a frozen copy.

use super::FROZEN;
use crate::yard::{GIT, Lab, Yard, assert_contains};

const ASK_GIT: &str =
    "git rev-parse HEAD; git describe --dirty; git rev-parse --abbrev-ref HEAD; git rev-list --count HEAD
    git log -1 --name-only; git status --porcelain; git diff HEAD; git diff --cached; git remote get-url origin
    git diff-index --quiet HEAD || echo dirty; git -C lib rev-parse HEAD; git rev-parse --show-prefix; test -d .git";

#[test]
fn git_answers_in_a_snapshot_as_it_did_in_the_working_tree() {
    let yard = Yard::without_gpus();
    let make = "mkdir lib p; cd lib; echo 1 >l; commit; cd ../p; mkdir sub; seq 9 | tee a b c sub/d >gone; commit
        git tag -am x v1.0; git -c protocol.file.allow=always submodule -q add ../lib lib; commit; echo 2 >>a; commit
        git checkout -qb topic; git remote add origin https://example.test/p.git";
    yard.bash(&format!("{GIT} {make}")).ok();
    let tree = yard.cd("p");
    let other = yard.cd("other");
    let changes = "echo 3 >>b; echo 4 >>c; git add c; echo 5 >>c; rm gone; echo 6 >new; echo 7 >staged; git add staged";
    let beside = "git worktree add -q --detach ../other HEAD~1; cd ../other; rmdir lib; git clone -q ../lib lib";
    let jobs = [("true", &tree), (changes, &tree), (beside, &other)].map(|(change, folder)| {
        tree.bash(change).ok();
        (folder.bash(&format!("{ASK_GIT} || true")).ok(), folder.submit(&["--snapshot", "--hold"], ASK_GIT))
    });
    yard.bash("rm -rf p lib other; $TY release 1-3").ok();
    for (expected, id) in jobs {
        assert_eq!(yard.output(&id), expected);
        yard.ok(&["verify", &id]);
    }
}

#[test]
fn the_history_of_a_snapshot_has_no_token_and_nothing_that_is_kept_out() {
    let yard = Yard::without_gpus();
    let make = "echo hush >private; commit; echo more >>private; git add private; echo private >.trainyardignore";
    yard.bash(&format!("{GIT} {make}; git remote add origin https://ada:hush@example.test/p")).ok();
    let line = "git remote get-url origin; git cat-file --batch-all-objects --batch | grep -ac hush; true";
    assert_eq!(yard.output(&yard.submit(FROZEN, line)), "https://example.test/p\n0\n");
}

#[test]
fn a_path_above_the_tree_leads_where_it_does_by_hand() {
    let yard = Yard::without_gpus();
    yard.write("lab/data/train.csv", "near\n");
    yard.write("shared/words", "far\n");
    yard.write("lab/p/train.py", "import os\nprint(open(os.path.join('..', 'data', 'train.csv')).read(), end='')");
    let tree = yard.cd("lab/p");
    assert_eq!(tree.output(&tree.submit(FROZEN, "python3 train.py")), "near\n");
    assert_eq!(tree.output(&tree.submit(FROZEN, "cd ..; cat data/*")), "near\n");
    let id = tree.submit(&["--snapshot", "--sweep", "d=../data/train.csv,../../shared/words"], "cat {{d}} | tee model");
    assert_eq!(id.lines().map(|id| yard.output(id)).collect::<String>(), "near\nfar\n");
    assert_eq!(yard.ok(&["get", "4", "--to", "got"]), "got/model\n");
    yard.ok(&["verify", "4"]);
    yard.ok(&["prune", "--older-than", "0s"]);
    assert_eq!(yard.bash("find $TRAINYARD_HOME -name around").ok(), "");
    assert_eq!(yard.bash("cat lab/data/* shared/*; ls lab/p").ok(), "near\nfar\ntrain.py\n");
}

#[test]
fn ignored_files_that_a_script_reads_are_there_and_its_results_stay_its_own() {
    let yard = Yard::without_gpus();
    yard.write(".gitignore", ".env\n.project-root\n_version.py\n/data/\n*.csv\n*.pt\ncheckpoints\nlogs\nnotes\nbig\n");
    yard.write("dotenv.py", "def load(): return open('.' + 'env').read()");
    let script = "import dotenv, glob, os, _version
print(dotenv.load(), _version.V, open('data/a').read(), len(glob.glob('splits/*')), os.path.exists('.project-root'))
print(open('checkpoints/base.pt').read(), os.listdir('checkpoints'), os.listdir('logs'), os.path.islink('big/shard'))
open('data/a', 'w').write('spoilt')
path = 'model.pt'
open(path, 'w').write('new')";
    yard.write("train.py", script);
    let files = "mkdir data splits checkpoints logs big; printf TOKEN=hush >.env; touch .project-root splits/{.gitkeep,1.csv,2.csv}
        echo V=1 >_version.py; printf a >data/a; printf base >checkpoints/base.pt; echo old | tee checkpoints/last.pt logs/1 notes >model.pt
        truncate -s 1G big/shard";
    yard.bash(&format!("{GIT} {files}; commit")).ok();
    let id =
        yard.submit(&["--snapshot", "--hold"], "python3 -B train.py; ls | grep -c '^note'; git status --porcelain");
    yard.bash(&format!("echo V=2 >_version.py; $TY release {id}")).ok();
    assert_eq!(yard.output(&id), "TOKEN=hush 1 a 2 True\nbase ['base.pt'] [] True\n0\n");
    assert_eq!(yard.bash("cat data/a model.pt; grep -rl hush $TRAINYARD_HOME/content || true").ok(), "aold\n");
    assert_eq!(yard.ok(&["get", &id, "--to", "../got"]), "../got/data/a\n../got/model.pt\n");
}

#[test]
fn a_job_that_names_its_surroundings_stays_where_they_are_or_is_refused() {
    let lab = Lab::new();
    let _far = lab.join("far", 0, &[]);
    lab.write("data/train.csv", "rows\n");
    lab.write("p/train.sh", "cat $1");
    lab.bash(&format!("{GIT} cd p; echo local >.gitignore; echo mine >local; commit")).ok();
    let tree = lab.cd("p");
    let url = format!("file://{}/p", lab.work.display());
    let submit = |folder: &Yard, flags: &[&str], path: &str| {
        folder.run(&[&["submit", "--gpus=0"], flags, &["--", "sh", "train.sh", path]].concat())
    };
    for flags in [FROZEN, &["--repo", "."]] {
        assert_contains(&submit(&tree, flags, "../data/train.csv").fails(2), "../data would not be in its copy");
    }
    assert_contains(&submit(&lab.cd("data"), &["--repo", &url], "../data/train.csv").fails(2), "is outside it");

    let _own = lab.join("box", 0, &[]);
    for flags in [FROZEN, &["--repo", "."]] {
        for (path, content) in [("../data/train.csv", "rows"), ("./local", "mine")] {
            let id = submit(&tree, flags, path).ok();
            assert_eq!((lab.last_line(id.trim()), &lab.job(id.trim())["node"]), (content.into(), &"box".into()));
        }
    }
}

#[test]
fn a_frozen_job_writes_over_no_large_original_and_runs_no_edit_beside_its_tree() {
    let yard = Yard::without_gpus();
    let script = "import sys; sys.path.append('../lib'); import u, keys; from vendor import m
print(u.V, m.V, keys.V, len(open('models/small.bin').read()))
for name in ('models/best.bin', 'models/small.bin'):
    open(name, 'w').write('new')";
    yard.write("p/t.py", script);
    let files = "mkdir lib p/{vendor,models}; cd p; echo V=1 | tee ../lib/u.py vendor/m.py; echo 'V=1 # hush' >keys.py
        truncate -s 300M models/best.bin; echo old >models/small.bin; printf 'vendor\\nmodels\\nkeys.py' >.gitignore; commit";
    yard.bash(&format!("{GIT} {files}")).ok();
    let id =
        yard.cd("p").submit(&["--snapshot", "--hold"], "git reset -q --hard; git checkout . 2>&-; python3 -B t.py");
    yard.bash(&format!("echo V=2 | tee lib/u.py p/vendor/m.py; $TY release {id}")).ok();
    assert_eq!(yard.output(&id), "1 1 1 4\n");
    let left = "stat -c %s p/models/*; grep -rl hush $TRAINYARD_HOME/content || true";
    assert_eq!(yard.bash(left).ok(), format!("{}\n4\n", 300 << 20));
}
