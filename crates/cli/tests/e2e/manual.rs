//! The README and the docs, held against the binary.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use trainyard_content::disk;
use trainyard_model::spec::Draft;

use crate::yard::{Running, Yard, assert_contains, repository, words};

/// Each command, like `node set`, with its flags, as `--help` lists them.
pub(crate) fn flags_by_command() -> BTreeMap<String, BTreeSet<String>> {
    let yard = Yard::without_gpus();
    let mut all = BTreeMap::new();
    let mut pending = vec![String::new()];
    while let Some(command) = pending.pop() {
        let help = yard.ok(&words(&format!("{command} --help")));
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = listed
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
            .filter(|it| !["", "help"].contains(it));
        pending.extend(names.map(|name| format!("{command} {name}").trim().to_owned()));
        let options = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
        let flags = options.flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
        all.insert(command, flags.map(name_of).collect());
    }
    all
}

fn name_of(flag: &str) -> String {
    flag.chars().take_while(|&c| c.is_ascii_alphanumeric() || c == '-').collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    let paths = disk::children(&repository().join("docs")).into_iter().chain(disk::children(&repository()));
    let read = |path: PathBuf| (path.clone(), fs::read_to_string(path).unwrap());
    paths.filter(|path| path.extension().is_some_and(|it| it == "md")).map(read).collect()
}

fn page(name: &str) -> String {
    fs::read_to_string(repository().join(name)).unwrap()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn in_backticks(text: &str) -> impl Iterator<Item = &str> {
    text.split("```").step_by(2).flat_map(|prose| prose.split('`').skip(1).step_by(2))
}

/// The example of a config, once it has a server that can be asked, a token of the right length and its checkout.
pub(crate) fn assert_taken(config: &str) {
    let config = config.replace("https://head:7070", "http://127.0.0.1:1").replace("ty_…", &format!("ty_{:032}", 0));
    let yard = Yard::without_gpus();
    yard.write("../home/config.toml", config);
    yard.bash("chmod 600 ../home/config.toml; mkdir ~/sd-scripts").ok();
    yard.assert_finding("config", "ok", "config.toml");
}

#[test]
fn the_commands_of_the_readme_run() {
    let yard = Yard::with_gpus(2);
    let readme = page("README.md");
    let [install, usage] = blocks(&readme, "sh").collect::<Vec<_>>()[..] else { panic!("there are further blocks") };
    assert_contains(install, "cargo install --locked --path crates/cli");
    let usage = usage.replace("/tmp/", &format!("{}/", yard.work.display()));
    let path = format!("{}:{}", yard.binary.parent().unwrap().display(), env!("PATH"));
    let script = format!("set -e; cd '{}'\n{usage}", repository().display());
    let shell = Running::start(yard.with(&[("PATH", &path)]).program("bash").args(["-c", &script]));
    assert_contains(&shell.finish_within(Duration::from_mins(10)).ok(), "val_loss");
    assert!(yard.work.join("first-model/model.json").exists());
}

#[test]
fn every_command_and_flag_is_described() {
    let commands = page("docs/commands.md");
    let all = pages();
    let listed: BTreeSet<_> = in_backticks(&commands).flat_map(str::split_whitespace).collect();
    let said = all.iter().flat_map(|(_, page)| page.split(|c: char| !(c.is_ascii_alphanumeric() || c == '-')));
    let said = said.collect::<BTreeSet<_>>();
    let mut missing = Vec::new();
    for (command, flags) in flags_by_command() {
        missing.extend(command.split_whitespace().filter(|word| !listed.contains(word)).map(str::to_owned));
        let is_key = |flag: &str| Draft::KEYS.contains(&flag[2..].replace('-', "_").as_str());
        let unsaid = flags.iter().filter(|it| it.starts_with("--") && !said.contains(it.as_str()) && !is_key(it));
        missing.extend(unsaid.map(|flag| format!("{command} {flag}")));
    }
    assert_eq!(missing, [""; 0]);
}

#[test]
fn every_example_has_only_commands_and_flags_that_exist() {
    let known = flags_by_command();
    let mut tried = 0;
    for (path, page) in pages() {
        let joined = page.replace("\\\n", " ");
        let lines = blocks(&joined, "sh").flat_map(str::lines).chain(in_backticks(&joined));
        for line in lines.filter_map(|line| line.split(" #").next()?.split_once("trainyard ")) {
            let before = line.0;
            let words = line.1.split_whitespace().take_while(|it| !["--", "|", "&&"].contains(it));
            let words: Vec<_> = words.collect();
            let command = [3, 2, 1].into_iter().find_map(|length| known.get(&words.get(..length)?.join(" ")));
            let Some(flags) = command else {
                let is_a_command =
                    before.is_empty() && words.first().is_some_and(|it| it.starts_with(char::is_lowercase));
                assert!(!is_a_command, "{}: {line:?}", path.display());
                continue;
            };
            // Neither what is in quotes, nor the value of a flag.
            let plain = words.join(" ").split(['\'', '"']).step_by(2).collect::<Vec<_>>().join("''");
            let plain = plain.replace("--resume-arg ", "--resume-arg=");
            for flag in plain.split(' ').filter(|word| word.starts_with("--")).map(name_of) {
                assert!(flags.contains(&flag), "{}: {flag} in {line:?}", path.display());
            }
            tried += 1;
        }
    }
    assert!(tried > 100, "{tried}");
}

#[test]
fn the_table_of_job_keys_has_them_all_and_each_is_a_flag() {
    let jobs = page("docs/jobs.md");
    let rows = jobs.lines().skip_while(|line| !line.starts_with("| Key |")).take_while(|line| line.starts_with('|'));
    let keys = rows.flat_map(|row| in_backticks(row.split('|').nth(1).unwrap())).filter(|key| !key.starts_with('-'));
    // The declarations under `params` are kept as `types`.
    assert_eq!(keys.chain(["types"]).collect::<BTreeSet<_>>(), Draft::KEYS.into());
    let flags = &flags_by_command()["submit"];
    let others: Vec<_> =
        Draft::KEYS.into_iter().filter(|key| !flags.contains(&format!("--{}", key.replace('_', "-")))).collect();
    assert_eq!(others, ["command", "params", "types"]);
}

#[test]
fn the_example_of_a_config_is_taken() {
    assert_taken(blocks(&page("docs/daemon.md"), "toml").next().unwrap());
}

#[test]
fn the_table_of_routes_has_them_all_and_no_other() {
    let api = page("docs/api.md");
    let routes = trainyard_server::routes();
    let mut listed = BTreeSet::new();
    for cell in api.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next()) {
        let mut stem = "";
        for words in in_backticks(cell).filter(|it| ["GET /", "POST /", "/"].iter().any(|start| it.starts_with(start)))
        {
            let route = words.split('?').next().unwrap();
            listed.insert(if route.starts_with('/') { format!("{stem}{route}") } else { route.to_owned() });
            stem = if route.starts_with('/') { stem } else { route.rsplit_once('/').unwrap().0 };
        }
    }
    let public = routes.into_iter().filter(|route| !route.contains("/agent/") && route != "GET /openapi.json");
    assert_eq!(listed, public.chain(["GET /healthz".to_owned()]).collect());
}

#[test]
fn every_link_leads_somewhere_and_the_readme_to_every_page() {
    let anchor = |heading: &str| -> String {
        let kept = heading.chars().filter(|&c| c.is_alphanumeric() || "-_ ".contains(c));
        kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
    };
    let readme = page("README.md");
    for (path, text) in pages() {
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_part = |page: String| page.lines().any(|line| line.starts_with('#') && anchor(line) == part);
            let is_there =
                if part.is_empty() { target.exists() } else { fs::read_to_string(target).is_ok_and(has_part) };
            assert!(is_there, "{}: {link}", path.display());
        }
        let name = path.strip_prefix(repository()).unwrap();
        assert!(
            name == Path::new("README.md") || readme.contains(&format!("]({})", name.display())),
            "{}",
            name.display()
        );
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let complete = r#"source <("$TY" completions bash)
        try() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _trainyard trainyard "${!#}" "${@: -2:1}"; echo "${COMPREPLY[@]}"; }
        try trainyard doc; try trainyard submit --time; try trainyard node set --fo"#;
    let yard = Yard::without_gpus();
    assert_eq!(yard.bash(complete).ok(), "doctor\n--time-limit\n--foreign-vram --foreign-cooldown\n");
    for shell in ["zsh", "fish"] {
        assert_contains(&yard.ok(&["completions", shell]), "stall-timeout");
    }
    assert_eq!(yard.ok(&["--version"]), format!("trainyard {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn every_command_has_a_man_page_with_its_flags() {
    let yard = Yard::without_gpus();
    yard.ok(&words("man --to share"));
    for (command, flags) in flags_by_command() {
        let name = format!("trainyard {command}").trim().replace(' ', "-");
        let page = fs::read_to_string(yard.work.join(format!("share/man1/{name}.1"))).unwrap().replace("\\-", "-");
        for flag in &flags {
            assert_contains(&page, flag);
        }
    }
}
