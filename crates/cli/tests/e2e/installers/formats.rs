//! Projects as their own tools declare them, each installed by uv and by pip.

use super::{DEPS, TRAIN, pair, run};
use crate::yard::{GIT, Yard, assert_contains, text, warning};

/// Debian's `python3-setuptools-whl` and `python3-wheel-whl`.
const BUILD_TOOLS: &str = "/usr/share/python-wheels";

/// The installers have `tiny` 1.0, 1.5 and 2.0, and `other` 1.0.
fn with_each_installer(check: impl Fn(&Yard)) {
    for yard in [Yard::without_gpus().with_uv(), Yard::without_gpus().with(&[("PATH", "/usr/bin:/bin")])] {
        for (name, version) in [("tiny", "1.0"), ("tiny", "1.5"), ("tiny", "2.0"), ("other", "1.0")] {
            yard.package("wheel", "../index", name, version);
        }
        yard.bash(&format!("cp {BUILD_TOOLS}/setuptools* {BUILD_TOOLS}/wheel* ../index")).ok();
        yard.write("train.py", "import tiny\nprint('tiny', tiny.VERSION)");
        let index = yard.root().join("index");
        let index = index.to_str().unwrap();
        check(&yard.with(&[("UV_FIND_LINKS", index), ("PIP_FIND_LINKS", index), ("PIP_NO_INDEX", "1")]));
    }
}

#[test]
#[ignore = "needs uv"]
fn poetrys_ranges_and_then_its_lock_are_followed_and_the_project_has_its_version_and_commands() {
    with_each_installer(|yard| {
        let pyproject = "[tool.poetry]\nname = 'my-model'\nversion = '0.3'\nscripts.fit = 'mine:main'\n\
                         [tool.poetry.dependencies]\npython = '^3.8'\ntiny = '^1.0'\n";
        yard.write("pyproject.toml", pyproject);
        let main = "import tiny, importlib.metadata as m\ndef main(): print(m.version('my-model'), tiny.VERSION)";
        yard.write("src/mine.py", main);
        assert_eq!(run(yard, DEPS, "fit"), pair("building", "0.3 1.5"));
        yard.write("poetry.lock", "[[package]]\nname = 'tiny'\nversion = '1.0'\ngroups = ['main']\n");
        assert_eq!(run(yard, DEPS, "fit"), pair("building", "0.3 1.0"));
        yard.write("pyproject.toml", pyproject.replace("0.3", "0.4"));
        assert_eq!(run(yard, &["--install-deps"], "fit"), pair("reusing", "0.4 1.0"));
    });
}

#[test]
#[ignore = "needs uv"]
fn a_package_that_has_a_source_comes_from_there_though_another_index_has_a_newer_one() {
    let yard = Yard::without_gpus().with_uv();
    for (index, name, version) in [("own", "tiny", "1.0+cu"), ("main", "tiny", "1.5"), ("main", "other", "1.0")] {
        yard.package("wheel", &format!("../{index}/{name}"), name, version);
        yard.bash(&format!(
            "cd ../{index}/{name}; ls | sed 's/.*/<a href=\"&\">&<\\/a>/' >../page; mv ../page index.html"
        ))
        .ok();
    }
    let url = |index: &str| format!("file://{}/{index}", yard.root().display());
    let yard = yard.with(&[("UV_DEFAULT_INDEX", &url("main"))]);
    yard.write("train.py", "import tiny, other\nprint(tiny.VERSION)");
    let source = format!("source = [{{ name = 'own', url = '{}', priority = 'explicit' }}]", url("own"));
    let dependencies = "dependencies = { other = '*', tiny = { version = '*', source = 'own' } }";
    yard.write("pyproject.toml", format!("[tool.poetry]\n{source}\n{dependencies}"));
    assert_eq!(run(&yard, DEPS, TRAIN), pair("building", "1.0+cu"));

    // As with pip, a second index hides nothing of the first, and the file's own index goes before the user's.
    yard.bash("rm pyproject.toml").ok();
    yard.write("requirements.txt", format!("--extra-index-url {}\ntiny==1.5\nother", url("own")));
    assert_eq!(run(&yard, DEPS, TRAIN), pair("building", "1.5"));
    yard.write("requirements.txt", format!("-i {}\n--prefer-binary\n--trusted-host localhost\ntiny", url("own")));
    assert_eq!(run(&yard, DEPS, "python -c 'import tiny; print(tiny.VERSION)'"), pair("building", "1.0+cu"));
}

#[test]
#[ignore = "needs uv"]
fn a_setup_py_says_what_is_installed_and_each_job_has_its_own_build_of_it() {
    with_each_installer(|yard| {
        let setup = "import subprocess, setuptools\n\
            version = subprocess.check_output(['git', 'describe', '--tags'], text=True).strip()\n\
            open('lib/mine/built.py', 'w').write(f'TAG = {version!r}')\n\
            setuptools.setup(name='mine', version=version, package_dir={'': 'lib'}, packages=['mine'],\n\
            install_requires=open('needs.txt').read().split(), entry_points={'console_scripts': ['fit=mine:main']})";
        yard.write("setup.py", setup);
        yard.write("needs.txt", "tiny<2");
        yard.write("lib/mine/__init__.py", "import tiny\nfrom .built import TAG\ndef main(): print(TAG, tiny.VERSION)");
        yard.bash(&format!("{GIT} commit; git tag 1.1")).ok();
        assert_eq!(run(yard, DEPS, "fit"), pair("building", "1.1 1.5"));
        yard.bash(&format!("{GIT} touch more; commit; git tag 1.2")).ok();
        assert_eq!(run(yard, &["--repo", ".", "--install-deps"], "fit").1, "1.2 1.5");
        let [first, second] = ["1", "2"].map(|id| yard.manifest(id)["dependencies"].take());
        assert!(first == second && !first["packages"].to_string().contains("mine"), "{first} {second}");
        assert_eq!(yard.json(&["artifacts", "1"]).to_string().matches("egg-info").count(), 0);
        yard.ok(&["verify", "1"]);
    });
}

#[test]
#[ignore = "needs uv"]
fn a_setup_py_may_import_a_requirement_and_one_that_cannot_be_built_still_gives_its_source() {
    let yard = Yard::without_gpus().with_uv();
    yard.project(".");
    yard.package("wheel", "wheels", "other", "1.0");
    yard.bash(&format!("cp {BUILD_TOOLS}/setuptools* {BUILD_TOOLS}/wheel* wheels; printf 'setuptools\\nwheel\\n-e .' >>requirements.txt")).ok();
    yard.write(
        "setup.py",
        "import tiny, setuptools\nsetuptools.setup(name='m', py_modules=[], install_requires=['other'])",
    );
    assert_eq!(run(&yard, DEPS, "python -c 'import other; print(other.VERSION)'"), pair("building", "1.0"));
    assert_eq!(warning(&yard.job("1"), "not_built"), "");

    yard.write("setup.py", "raise SystemExit('no nvcc')");
    let id = yard.submit(DEPS, "cd /; python -m train");
    assert_eq!(yard.last_line(&id), "tiny 1.0");
    assert_contains(warning(&yard.job(&id), "not_built"), "without its commands and compiled parts");
}

#[test]
#[ignore = "needs uv"]
fn uvs_lock_and_default_groups_are_followed_with_and_without_uv() {
    with_each_installer(|yard| {
        let pyproject = "[project]\nname = 'm'\nversion = '1'\ndependencies = ['tiny']\n\
                         [dependency-groups]\ndev = ['other']\n[tool.uv]\npackage = false\nno-index = true";
        yard.write("pyproject.toml", pyproject);
        let line = "python -c 'import tiny, other; print(tiny.VERSION)'";
        assert_eq!(run(yard, DEPS, line), pair("building", "2.0"));
        let uv = std::env::var("TRAINYARD_TEST_UV").unwrap();
        yard.bash(&format!("UV_FIND_LINKS=$PIP_FIND_LINKS {uv} lock -q --upgrade-package tiny==1.5")).ok();
        assert_eq!(run(yard, DEPS, line), pair("building", "1.5"));
    });
}

#[test]
#[ignore = "needs micromamba"]
fn a_list_from_conda_is_installed_by_conda_and_its_environment_is_activated() {
    let yard = Yard::without_gpus().with(&[("PATH", env!("PATH"))]);
    yard.package("conda", "../channel", "greeter", "1.4");
    let channel = format!("file://{}/channel", yard.root().display());
    yard.write("../.condarc", format!("channels: ['{channel}']"));
    let header =
        "# This file may be used to create an environment using:\n# $ conda create --name <env> --file <this file>";
    let line = "echo $(greeter) $GREETER_HOME | sed \"s|$CONDA_PREFIX|prefix|\"";
    for list in ["greeter=1.4=0".to_owned(), format!("@EXPLICIT\n{channel}/noarch/greeter-1.4-0.tar.bz2")] {
        yard.write("requirements.txt", format!("{header}\n# platform: linux-64\n{list}\n"));
        assert_eq!(run(&yard, DEPS, line), pair("building", "greeter 1.4 prefix"));
    }
    yard.write("requirements.txt", "greeter=1.4=of_another_channel");
    assert_contains(text(&yard.finished(&yard.submit(DEPS, line))["failure"]["summary"]), "names no channels");

    yard.bash("rm requirements.txt ../.condarc").ok();
    let activation = "[activation.env]\nWORD = 'hi'";
    yard.write("pixi.toml", format!("workspace.channels = ['{channel}']\ndependencies.greeter = '1.*'\n{activation}"));
    assert_eq!(run(&yard, DEPS, "echo $WORD $(greeter)"), pair("building", "hi greeter 1.4"));
}
