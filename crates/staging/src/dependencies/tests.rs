//! Tests of the whole way from a project's files to what an installer is given.

use std::fs;

use super::project::{InstallMethod, Project};

/// Returns the chosen file and then a line for each thing to install, or else the error.
fn read(files: &[(&str, &str)]) -> Vec<String> {
    let top = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::create_dir_all(top.path().join(name).parent().unwrap()).unwrap();
        fs::write(top.path().join(name), text).unwrap();
    }
    let Project { file, method, requirements, .. } = match Project::find(top.path(), top.path()) {
        Ok(project) => project,
        Err(error) => return vec![error.to_string()],
    };
    let mut all = vec![file];
    if let InstallMethod::Conda(conda) = method {
        all.extend(conda.packages.iter().map(|spec| format!("conda {}", spec.as_str().unwrap())));
    }
    for (index, lines) in requirements.by_index {
        all.extend(lines.iter().map(|line| format!("{index} {line}")));
    }
    all.extend(requirements.lines.into_iter().chain(requirements.to_build));
    all.extend(requirements.constraints.iter().map(|line| format!("within {line}")));
    all.iter().map(|line| line.replace(&format!("file://{}", top.path().display()), ".")).collect()
}

const POETRY: &str = r#"
[tool.poetry.dependencies]
python = "^3.9"
a = { version = "^1.2", extras = ["x"] }
torch = { version = "~2.1", source = "cuda" }
extra = { version = "*", optional = true }
[tool.poetry.group.dev.dependencies]
b = [{ version = "1", python = "<3.10" }, { version = "2", platform = "linux" }]
[tool.poetry.group.docs]
optional = true
dependencies = { sphinx = "*" }
[[tool.poetry.source]]
name = "cuda"
url = "https://cuda.test"
priority = "explicit"
"#;

#[test]
fn poetry_gives_its_groups_that_are_not_optional_and_takes_a_package_from_its_own_source() {
    let found = read(&[("pyproject.toml", POETRY)]);
    let b = ["b==1 ; python_version < '3.10'", "b==2 ; sys_platform == 'linux'"];
    assert_eq!(
        found,
        ["pyproject.toml", "https://cuda.test torch>=2.1,<2.2", "a[x]>=1.2,<2", "torch>=2.1,<2.2", b[0], b[1]]
    );
}

#[test]
fn a_lock_of_poetry_2_is_installed_as_it_is_unless_it_lacks_a_dependency() {
    let lock = r#"package = [
        { name = "a", version = "1.3", groups = ["main", "dev"], markers = { dev = "os_name == 'nt'" } },
        { name = "c", version = "1", groups = ["dev", "docs"], markers = { dev = "os_name == 'nt'" } },
        { name = "extra", version = "1", groups = ["main"], optional = true },
        { name = "g", version = "1", groups = ["main"], source = { type = "git", url = "https://git.test/g", reference = "main", resolved_reference = "1f" } },
        { name = "sphinx", version = "7", groups = ["docs"] },
        { name = "torch", version = "2.1.0+cu118", groups = ["main"], source = { type = "legacy", url = "https://cuda.test" } },
    ]"#;
    let found = read(&[("pyproject.toml", POETRY), ("poetry.lock", lock), ("requirements.txt", "old")]);
    let wanted =
        ["https://cuda.test torch==2.1.0+cu118", "a==1.3", "c==1 ; os_name == 'nt'", "g @ git+https://git.test/g@1f"];
    assert_eq!(
        (&*found[0], &found[1..5], &*found[5]),
        ("poetry.lock", &wanted.map(String::from)[..], "within a>=1.2,<2")
    );
    let stale = read(&[("pyproject.toml", &POETRY.replace("\na = ", "\nnew = ")), ("poetry.lock", lock)]);
    assert_eq!(stale, ["its lock file lacks new; run `poetry lock`"]);
}

#[test]
fn an_older_lock_of_poetry_holds_the_installer_to_its_versions_and_sources() {
    let lock = r#"package = [
        { name = "a", version = "1.3", dependencies = { nccl = { version = "*", markers = "os_name == 'posix'" } } },
        { name = "nccl", version = "2", source = { type = "legacy", url = "https://cuda.test" } },
        { name = "numpy", version = "1.24.4" },
        { name = "numpy", version = "1.26.4" },
    ]"#;
    let found = read(&[("pyproject.toml", "tool.poetry.dependencies.a = '^1'"), ("poetry.lock", lock)]);
    let kept = ["within a==1.3", "within nccl==2", "within numpy>=1.24.4,<=1.26.4"];
    assert_eq!(
        found,
        ["poetry.lock", "https://cuda.test nccl==2 ; os_name == 'posix'", "a>=1,<2", kept[0], kept[1], kept[2]]
    );
}

#[test]
fn pdm_gives_its_groups_for_development_and_no_extras() {
    let pyproject = r#"
        project = { name = "mine", dependencies = ["torch"], optional-dependencies.plot = ["seaborn"] }
        tool.pdm.dev-dependencies.test = ["pytest"]
        tool.pdm.source = [{ name = "cuda", url = "https://cuda.test", include_packages = ["torch*"], exclude_packages = ["*"] }]"#;
    assert_eq!(
        read(&[("pyproject.toml", pyproject)]),
        ["pyproject.toml", "https://cuda.test torch", "torch", "pytest"]
    );
    let lock = r#"package = [
        { name = "pytest", version = "8", groups = ["test"], marker = "os_name == 'posix'" },
        { name = "seaborn", version = "1", groups = ["plot"] },
        { name = "torch", version = "2", groups = ["default"] },
    ]"#;
    let found = read(&[("pyproject.toml", pyproject), ("pdm.lock", lock)]);
    assert_eq!(found, ["pdm.lock", "https://cuda.test torch==2", "pytest==8 ; os_name == 'posix'"]);
}

#[test]
fn pipenv_gives_its_packages_and_not_those_for_development() {
    let pipfile = r#"
        source = [{ name = "pypi", url = "https://pypi.org/simple" }, { name = "cuda", url = "https://cuda.test" }]
        packages = { a = "*", torch = { version = ">=2", index = "cuda" }, w = { version = "*", os_name = "== 'nt'" } }
        dev-packages.pytest = "*""#;
    assert_eq!(
        read(&[("Pipfile", pipfile)]),
        ["Pipfile", "https://cuda.test torch>=2", "a", "torch>=2", "w ; os_name == 'nt'"]
    );
    let lock = r#"{"default": {"a": {"version": "==1"}, "torch": {"version": "==2.1"}}, "develop": {"pytest": {}}}"#;
    let found = read(&[("Pipfile", pipfile), ("Pipfile.lock", lock)]);
    assert_eq!(found, ["Pipfile.lock", "a==1", "torch==2.1", "within torch>=2"]);
}

#[test]
fn pixi_gives_its_default_environment() {
    let manifest = r#"
        dependencies = { python = ">=3.9, <3.12", cuda = { version = "12.*", channel = "nvidia" } }
        target.win-64.dependencies.vc = "*"
        feature.gpu.pypi-dependencies.a = ">=1"
        feature.docs.dependencies.sphinx = "*"
        environments = { default = ["gpu"], docs = ["docs"] }"#;
    assert_eq!(
        read(&[("pixi.toml", manifest)]),
        ["pixi.toml", "conda nvidia::cuda 12.*", "conda python >=3.9,<3.12", "a>=1"]
    );
    let list = "[{conda: 'https://c.test/p.conda'}, {pypi: 'git+https://git.test/g?tag=v1#1f'}, {pypi: ./}]";
    let lock = format!("environments: {{default: {{packages: {{linux-64: {list}, linux-aarch64: {list}}}}}}}");
    let found = read(&[("pixi.toml", manifest), ("pixi.lock", &lock)]);
    assert_eq!(found, ["pixi.lock", "conda https://c.test/p.conda", "git+https://git.test/g@1f"]);
}

#[test]
fn a_conda_list_is_told_from_a_pip_list_by_its_lines() {
    let list = |text: &str| read(&[("requirements.txt", text)])[1..].join(", ");
    let header = "# $ conda create --name <env> --file <this file>\n";
    assert_eq!(
        list("numpy=1.26.4=py311_0\ntorch=2.1.0+cu118=pypi_0\n"),
        "conda numpy=1.26.4=py311_0, torch==2.1.0+cu118"
    );
    assert_eq!(list(&format!("{header}numpy=1.26\ntqdm")), "conda numpy=1.26, conda tqdm");
    assert_eq!(list(&format!("{header}torch==1.4.0\ntqdm~=4.42")), "torch==1.4.0, tqdm~=4.42");
    assert_eq!(list("@EXPLICIT\nhttps://c.test/p.conda#1f"), "conda https://c.test/p.conda#1f");
    assert_eq!(list("# Name  Version  Build  Channel\npip  24  h_0\na  1  pypi_0  pypi"), "conda pip=24=h_0, a==1");
    assert_eq!(list("--index-url=x\nnumpy=1.26"), "--index-url=x, numpy=1.26");
}

#[test]
fn a_list_is_found_under_other_names_and_several_are_not_guessed_between() {
    let environment = "dependencies:\n- python\n- pip: [a, '-r file:more.txt']";
    let found = read(&[("conda.yaml", environment), ("conda-extras.yaml", environment), ("more.txt", "b")]);
    assert_eq!(found, ["conda.yaml", "conda python", "conda pip", "a", "b"]);
    let folder = [("requirements/dev.txt", "d"), ("requirements/pt2.txt", "a"), ("requirements/pt13.txt", "b")];
    assert_eq!(read(&folder[..2]), ["requirements/pt2.txt", "a"]);
    assert!(read(&folder)[0].ends_with("`ln -s requirements/pt13.txt requirements.txt`"));
    assert_eq!(read(&[&folder[..], &[("requirements/base.txt", "c")]].concat()), ["requirements/base.txt", "c"]);
}

#[test]
fn a_package_is_built_for_its_dependencies_only_if_no_file_lists_them() {
    let dynamic = "project = { name = 'm', dynamic = ['dependencies'] }\n";
    let listed = format!("{dynamic}tool.setuptools.dynamic.dependencies.file = ['in.txt']");
    assert_eq!(read(&[("pyproject.toml", &listed), ("in.txt", "a # why")]), ["pyproject.toml", "a"]);
    assert_eq!(read(&[("pyproject.toml", dynamic)]), ["pyproject.toml", "-e ."]);
    assert_eq!(
        read(&[("setup.py", "setup()"), ("setup.cfg", "[options]\ninstall_requires = a")]),
        ["setup.py", "-e ."]
    );
    assert_eq!(read(&[("setup.py", "setup(name='m')"), ("requirements.txt", "a\n-e .")]), ["requirements.txt", "a"]);
}
