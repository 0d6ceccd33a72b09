//! `submit --file`.

use serde_json::json;

use crate::yard::{Yard, assert_contains, words};

const FILE: &str = r#"
command = ["printf", "[%s]", "{{amp}}", "--lr={{lr}}", "--ema={{ema}}", "plain={{plain}}"]
memory = "8g"
priority = 1

[params]
amp = { type = "bool", default = true, flag = "--amp" }
ema = { type = "bool", default = false }
lr = { type = "float", default = 0.5, max = 1 }
plain = false

[presets.slow]
priority = 2
params = { lr = 0.25 }
"#;

#[test]
fn flags_go_over_a_preset_a_preset_over_the_file_and_the_file_over_the_defaults() {
    let yard = Yard::without_gpus();
    yard.configure("[defaults]\npriority = -1\ngrace = '5s'");
    yard.write("job.toml", FILE.replace("8g", "64m"));
    let spec = |flags: &str| yard.json(&words(&format!("submit --dry-run --file job.toml {flags}")))["spec"].take();
    let priorities = ["", "--preset slow", "--preset slow --priority 3"].map(|flags| spec(flags)["priority"].take());
    assert_eq!((json!(priorities), spec("")["grace"].take()), (json!([1, 2, 3]), json!("5s")));

    let ids = yard.ok(&words("submit --file job.toml --preset slow --sweep amp=true,false"));
    let logs: Vec<_> = ids.lines().map(|id| yard.output(id).trim().to_owned()).collect();
    assert_eq!(logs, ["[--amp][--lr=0.25][plain=false]", "[--lr=0.25][plain=false]"]);
    assert_eq!(yard.output(&yard.rerun(&["2", "--set", "ema=true"])).trim(), "[--lr=0.25][--ema=true][plain=false]");
    assert_contains(&yard.run(&words("rerun 1 --set lr=2")).fails(2), "params.lr: expected a number of at most 1");
}

#[test]
fn every_error_of_a_file_is_named_at_once_with_its_line_and_column() {
    let yard = Yard::without_gpus();
    let file = "shell = 'x {{n}} {{m}} {{k}}'\ntime-limit = '1h'\n  gpus = 'two'\nwait_timeout = '1h'\n[params]\n\
        n = { type = 'int', mini = 1 }\nm = { type = 'int', default = 0, min = 1 }\nk = { type = 'int', default = 1 }\n";
    yard.write("job.toml", file);
    let expected = [
        "error: job.toml:2:1: time-limit: unknown key (did you mean time_limit?)",
        "job.toml:3:3: gpus: ",
        "job.toml:4:1: wait_timeout: needs wait_for",
        "job.toml:6:21: params.n.mini: unknown key (did you mean min?)",
        "job.toml:7:1: params.m: expected a whole number of at least 1, and got \"0\"",
        "params.k: expected a whole number, and got \"x\"",
    ];
    let errors = yard.run(&words("submit --file job.toml --set k=x")).fails(2);
    assert_eq!(errors.lines().count(), expected.len(), "{errors}");
    for (line, start) in errors.lines().zip(expected) {
        assert!(line.starts_with(start), "{errors}");
    }

    yard.write("job.toml", "name = train\nshell = 'x'\nenv = { KEY = “hunter2” }\n");
    let errors = yard.run(&words("submit --file job.toml")).fails(2);
    for words in &["job.toml:1:8: ", "job.toml:3:15: ", "U+201C"] {
        assert_contains(&errors, words);
    }
    assert!(!errors.contains("hunter2"));
    assert_contains(&yard.run(&words("submit --file absent.toml")).fails(2), "cannot read absent.toml");
    assert_contains(&yard.run(&words("submit --file /dev/zero")).fails(2), "above the limit");
    assert_eq!(yard.ids(&[]), [0; 0]);
}

#[test]
fn files_as_people_save_them_give_the_same_job_or_name_the_cause() {
    let yard = Yard::without_gpus();
    let clean = "memory = '1G'\nshell = '''\necho one\necho two\n'''\n";
    let job = |text: &[u8]| {
        yard.write("job.toml", text);
        yard.run(&words("submit --dry-run --file job.toml"))
    };
    let expected = job(clean.as_bytes()).ok();
    for saved in
        [format!("\u{feff}{}", clean.replace('\n', "\r\n")), clean.replace("1G", "1g"), clean.replace("1G", "1 GB")]
    {
        assert_eq!(job(saved.as_bytes()).ok(), expected);
    }
    let utf16: Vec<_> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_contains(&job(&utf16).fails(2), "not UTF-8");

    yard.configure("[defaults]\r\nsetup = '''\r\nexport A=1\r\n'''\r\n");
    assert_eq!(yard.output(&yard.submit(&[], "printf %s $A | wc -c")), "1\n");
}

#[test]
fn a_files_job_runs_in_this_shell_and_may_name_a_recipe() {
    let yard = Yard::without_gpus().with(&[("MINE", "kept")]);
    yard.write("job.toml", "shell = 'echo $MINE $PWD'");
    assert_eq!(yard.ok(&words("run --file job.toml")), format!("kept {}\n", yard.work.display()));

    yard.write("../home/recipes/say.toml", "shell = 'echo ${MINE-clean} {{word}}'\n[params]\nword = 'a'");
    yard.write("job.toml", "recipe = 'say'\n[params]\nword = 'b'\n[presets.c]\nparams = { word = 'c' }");
    assert_eq!(
        ["", "--preset c"].map(|more| yard.ok(&words(&format!("run --file job.toml {more}")))),
        ["clean b\n", "clean c\n"]
    );
}
