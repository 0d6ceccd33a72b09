//! Files that Git LFS keeps.

use crate::yard::{GIT, Yard, assert_contains, outcome, text};

#[test]
#[ignore = "needs git-lfs"]
fn lfs_files_have_their_content_though_lfs_is_not_set_up_or_the_job_fails_and_names_lfs() {
    let yard = Yard::without_gpus().with(&[("GIT_CONFIG_NOSYSTEM", "1")]);
    let make = "git init -qb main; git lfs install --local; git lfs track '*.csv'; echo rows >train.csv; commit";
    yard.bash(&format!("{GIT} mkdir p; cd p; {make}; git clone -q . ../empty")).ok();
    let id = yard.submit(&["--repo", "p"], "git status --porcelain; cat train.csv");
    assert!(yard.output(&id).ends_with("\nrows\n") && !yard.output(&id).contains("M train.csv"));
    yard.bash("rm -rf p").ok();
    assert_eq!(yard.last_line(&yard.rerun(&[&id])), "rows");

    // This clone has only the pointer.
    let job = yard.finished(&yard.submit(&["--repo", "empty"], "true"));
    assert_eq!(outcome(&job), "failed code null");
    assert_contains(text(&job["failure"]["summary"]), "Git LFS");

    yard.bash("mkdir bin; ln -s $(command -v git sh) bin; $TY daemon stop").ok();
    let bare = yard.with(&[("PATH", yard.work.join("bin").to_str().unwrap())]);
    let job = bare.finished(&bare.submit(&["--repo", "empty"], "true"));
    assert_contains(text(&job["failure"]["summary"]), "train.csv in Git LFS, and git-lfs is not installed");
}
