//! Fetching a job's files.

use std::fs;

use nix::sys::signal::Signal;

use crate::yard::{Lab, Running, Yard, assert_contains, signal, text, until};

const WRITE: &str = "cd {{output_dir}}; mkdir ckpt-1; echo a >ckpt-1/model.pt; echo b >final.pt; : >'odd name&?%'; cd -; echo c >final.pt";

#[test]
fn files_keep_their_places_and_nothing_here_is_overwritten() {
    let yard = Yard::without_gpus();
    let id = yard.submit(&["--artifact", "*.pt"], WRITE);
    yard.output(&id);
    let get = |more: &[&str]| yard.run(&[&["get", &id], more].concat());
    let beside_the_code = format!("all{}/final.pt", yard.work.display());
    let all = get(&["--to", "all"]).ok();
    assert_eq!(all, format!("all/ckpt-1/model.pt\nall/final.pt\nall/odd name&?%\n{beside_the_code}\n"));
    assert_eq!(["all/final.pt", &beside_the_code].map(|file| yard.written(file)), ["b\n", "c\n"]);
    assert_eq!(get(&["--to", "all"]).ok(), all);
    for glob in ["ckpt-*", "model.*", "./ckpt-1/", "*/model.pt"] {
        assert_eq!(get(&[glob, "--to", "some"]).ok(), "some/ckpt-1/model.pt\n");
    }
    assert_contains(&get(&["*.bin"]).fails(2), "no file of job 1 matches");

    fs::write(yard.work.join("all/final.pt"), "mine\n").unwrap();
    assert_contains(&get(&["--to", "all"]).fails(2), "--force");
    assert_eq!(yard.written("all/final.pt"), "mine\n");
    get(&["--to", "all", "--force"]).ok();
    assert_eq!(yard.written("all/final.pt"), "b\n");
}

#[test]
fn a_file_that_has_changed_or_gone_is_named_and_the_rest_arrive() {
    let yard = Yard::without_gpus();
    let id = yard.submit(&["--clean-env"], "echo 1 | tee a b c d");
    let folder = text(&yard.finished(&id)["output_dir"]).to_owned();
    yard.bash(&format!("cd {folder}; echo 2 >a; rm b c; mkfifo c")).ok();
    let got = yard.run(&["get", &id, "--to", "x"]);
    assert_eq!((got.code, got.stdout.as_str()), (Some(1), "x/d\n"));
    for words in ["a has changed since the job ended", "b: No such file", "c: it is not a file"] {
        assert_contains(&got.stderr, words);
    }
    assert_eq!(yard.bash("ls -A x").ok(), "a.changed\nd\n");
}

#[test]
fn a_running_or_lost_job_gives_its_output_folder_as_it_is() {
    let lab = Lab::new();
    let _node = lab.join("a", 1, &[]);
    let id = lab.running(
        "a",
        &lab.anywhere(&["--setup", "echo 1 >{{output_dir}}/ckpt; ln -s /etc {{output_dir}}/link"]),
        "",
    );
    assert_eq!(lab.ok(&["get", &id, "--to", "early"]), "early/ckpt\n");
    let through_link =
        format!("GET /v1/jobs/{id}/artifacts/file?path={}/link/passwd", text(&lab.job(&id)["output_dir"]));
    assert_contains(&lab.http_text(&through_link, "").1, "not in the job's output folder");
    lab.kill("a.parent");
    lab.finished(&id);
    assert_eq!(lab.ok(&["get", &id, "--to", "late"]), "late/ckpt\n");
}

#[test]
fn a_large_file_streams_with_a_bar_and_outlasts_a_restart_of_its_agent() {
    let lab = Lab::new();
    let mut node = lab.join("a", 1, &[]);
    let id = lab.submit(&["--clean-env"], "seq 30000000 >big; sha256sum <big");
    let hash = lab.output(&id);

    let has_begun =
        || fs::read_dir(lab.work.join("x")).ok()?.flatten().find(|part| part.metadata().is_ok_and(|it| it.len() > 0));
    let interrupted = lab.start(&["get", &id, "--to", "x"]);
    until("the first bytes", has_begun);
    signal(interrupted.pid(), Signal::SIGINT);
    assert_eq!((interrupted.finish().code, lab.bash("ls -A x").ok()), (Some(130), String::new()));

    let get = lab.start(&["get", &id, "--to", "x"]);
    until("the first bytes", has_begun);
    signal(get.pid(), Signal::SIGSTOP);
    assert!(!lab.work.join("x/big").exists());
    node.restart();
    signal(get.pid(), Signal::SIGCONT);
    get.finish().ok();
    assert_eq!(lab.bash("sha256sum <x/big").ok(), hash);
    let peak = lab.bash(&format!("grep -oP 'VmHWM:\\s*\\K\\d+' /proc/{}/status", lab.server.pid())).ok();
    assert!(peak.trim().parse::<u32>().unwrap() < 150_000, "the server held {peak} KiB of a file of 250 MB");

    let on_terminal = Running::start(
        lab.program("script").args(["-qec", r#"stty cols 100; "$TY" get 1 --to y"#]).env("TERM", "xterm"),
    );
    assert_contains(&on_terminal.finish().ok(), "MiB/246.90 MiB");
}

#[test]
fn any_of_very_many_files_is_found_and_checked() {
    let yard = Yard::without_gpus();
    let line = "cd {{output_dir}}; mkdir a; (cd a; seq -f %05g.png 12000 | xargs touch); echo last >a/12000.png; echo w >model.pt";
    let id = yard.running("many", &[], line);
    yard.release("many");
    yard.output(&id);
    let (_, first) = yard.http("GET /v1/jobs/1/artifacts", "");
    assert_eq!((first["more"].as_u64(), first["items"].to_string().contains("model.pt")), (Some(2001), true));
    assert_eq!(yard.json(&["artifacts", &id]).as_array().unwrap().len(), 12_001);
    assert_eq!(yard.ok(&["get", &id, "model.pt"]), "./model.pt\n");
    assert_eq!(yard.ok(&["get", &id, "1199?.png"]).lines().count(), 10);

    let inputs = ["--input", "m=1:model.pt", "--input", "p=1:12000.png", "--input", "all=1:a"];
    assert_eq!(yard.output(&yard.submit(&inputs, "cat {{m}} {{p}}; ls {{all}} | wc -l")), "w\nlast\n12000\n");
    yard.bash(&format!("echo other >{}/a/12000.png", yard.output_dir(&id).display())).ok();
    assert_contains(&yard.run(&["get", &id, "12000.png"]).fails(1), "has changed since the job ended");
    assert_eq!(yard.finished(&yard.submit(&inputs[4..], "true {{all}}"))["failure"]["kind"], "input");

    let running = yard.submit(&[], &format!("{line}; echo $$ >{}/up.pid; sleep 1000", yard.work.display()));
    yard.pid("up.pid");
    assert_eq!(yard.ok(&["get", &running, "12000.png", "--to", "live"]), "live/a/12000.png\n");
}
