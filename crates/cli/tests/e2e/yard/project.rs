//! Projects, packages and tools for jobs that have something to stage.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use super::{SYSTEM_PATH, Yard, repository, text};

/// A line for bash, after which `commit` commits all that is in the current folder.
pub(crate) const GIT: &str = "export GIT_AUTHOR_NAME=t GIT_AUTHOR_EMAIL=t@localhost GIT_COMMITTER_NAME=t \
    GIT_COMMITTER_EMAIL=t@localhost; commit() { git init -qb main 2>/dev/null; git add -A; git commit -qm x; };";

impl Yard {
    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.work.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// The same, with commands run in a subfolder.
    pub(crate) fn cd(&self, folder: &str) -> Self {
        self.behind(&["env", "-C", self.work.join(folder).to_str().unwrap()])
    }

    /// The same, with uv on its PATH. No installer asks an index.
    pub(crate) fn with_uv(&self) -> Self {
        let uv = std::env::var("TRAINYARD_TEST_UV").unwrap();
        let folder = self.root().join("uv");
        assert!(std::process::Command::new("install").arg("-Dt").arg(&folder).arg(uv).status().unwrap().success());
        let path = self.variables.iter().rfind(|(name, _)| name == "PATH").map_or(SYSTEM_PATH, |(_, path)| path);
        self.with(&[("PATH", &format!("{}:{path}", folder.display())), ("UV_OFFLINE", "1"), ("PIP_NO_INDEX", "1")])
    }

    /// `kind` is `wheel` or `conda`.
    pub(crate) fn package(&self, kind: &str, folder: &str, name: &str, version: &str) {
        self.bash(&format!("python3 - {kind} {folder} {name} {version} <<'END'\n{}END", packages())).ok();
    }

    /// A project that needs the package `tiny`, which it has as a wheel, and whose `train.py` prints its version.
    pub(crate) fn project(&self, folder: &str) {
        self.package("wheel", &format!("{folder}/wheels"), "tiny", "1.0");
        self.write(&format!("{folder}/requirements.txt"), "--no-index\n--find-links wheels\ntiny\n");
        self.write(&format!("{folder}/train.py"), "import tiny\nprint('tiny', tiny.VERSION)\n");
    }

    /// Has its build write a line to `build.pid`, and wait until `build` is released.
    pub(crate) fn slow_down(&self, folder: &str) {
        let system = "[build-system]\nrequires = []\nbuild-backend = 'packages'\nbackend-path = ['.']\n";
        self.write(&format!("{folder}/slow/pyproject.toml"), system);
        self.write(&format!("{folder}/slow/packages.py"), packages());
        self.write(&format!("{folder}/slow/gate"), self.work.join("build").to_str().unwrap());
        self.cd(folder).bash("echo ./slow >>requirements.txt").ok();
    }

    /// Of a daemon's own node.
    pub(crate) fn cache(&self) -> PathBuf {
        fs::read_dir(self.state().join("cache")).unwrap().next().unwrap().unwrap().path()
    }

    #[track_caller]
    pub(crate) fn manifest(&self, id: &str) -> Value {
        self.json(&["manifest", id])
    }

    #[track_caller]
    pub(crate) fn output_dir(&self, id: &str) -> PathBuf {
        text(&self.job(id)["output_dir"]).into()
    }

    /// Of a job that must succeed, the lines that its own command has printed last.
    #[track_caller]
    pub(crate) fn last_line(&self, id: &str) -> String {
        self.output(id).lines().next_back().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub(crate) fn rerun(&self, arguments: &[&str]) -> String {
        self.ok(&[&["rerun"], arguments].concat()).trim().to_owned()
    }
}

fn packages() -> String {
    fs::read_to_string(repository().join("crates/cli/tests/scripts/packages.py")).unwrap()
}

/// The summary of the job's warning of this kind, or nothing.
pub(crate) fn warning<'a>(job: &'a Value, kind: &str) -> &'a str {
    job["warnings"].as_array().unwrap().iter().find(|it| it["kind"] == kind).map_or("", |it| text(&it["summary"]))
}

/// A line for bash that changes one byte of a read-only file, and leaves its size and mtime as they were.
pub(crate) fn flip(file: &str) -> String {
    format!(
        r#"for f in {file}; do t=$(stat -c %y "$f"); m=$(stat -c %a "$f"); chmod u+w "$f"
        printf '~' | dd of="$f" conv=notrunc status=none; chmod $m "$f"; touch -d "$t" "$f"; done"#
    )
}
