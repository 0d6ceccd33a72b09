//! What happens between a job's turn and its first instruction.

use crate::yard::{GIT, SYSTEM_PATH, Yard, assert_contains, text};

#[test]
fn a_cancel_that_is_answered_during_a_slow_start_keeps_the_command_from_running() {
    let yard = Yard::with_gpus(1);
    yard.write("notes", "");
    yard.bash(&format!("{GIT} commit")).ok();
    yard.write(
        "../slow/git",
        "#!/bin/sh\n[ -e \"$HOME/armed\" ] || exit 1\necho $$ >\"$HOME/work/git.pid\"\nsleep 1.5\n",
    );
    yard.bash("chmod +x ../slow/git").ok();
    let yard = yard.with(&[("PATH", &format!("{}/slow:{SYSTEM_PATH}", yard.root().display()))]);
    // With `wait_for` its supervisor is known to the agent by then, and without it is not.
    for flags in [&["--hold"][..], &["--hold", "--wait-for", "true"]] {
        yard.bash("rm -f ../armed git.pid").ok();
        let id = yard.submit(flags, "touch ran");
        let next = yard.submit(&["--after", &id], "touch next");
        yard.write("../armed", "");
        yard.ok(&["release", &id]);
        yard.pid("git.pid");
        yard.ok(&["cancel", &id]);
        assert_eq!([&id, &next].map(|id| text(&yard.finished(id)["state"]).to_owned()), ["cancelled"; 2]);
        // It gets the card only when the first supervisor has let go of that.
        yard.output(&yard.submit(&["--cwd", ".."], "true"));
        assert!(!yard.work.join("ran").exists() && !yard.work.join("next").exists(), "{flags:?}");
    }
}

#[test]
fn a_token_that_is_limited_to_a_recipe_cannot_have_its_values_run() {
    let yard = Yard::with_gpus(1);
    let line = "cat <<EOF\n{{v}}\nEOF\necho \"${X:-{{v}}}\"; echo \"$(case a in a) echo {{v}};; esac)\"";
    yard.write("../home/recipes/say.toml", format!("shell = '''{line}'''\n[params]\nv = {{ type = 'string' }}\n"));
    yard.write("../home/recipes/eval.toml", "shell = 'eval echo {{v}}'\n[params]\nv = { type = 'string' }\n");
    yard.ok(&["daemon", "start", "--listen", "127.0.0.1:0"]);
    let owner = yard.bash("id -un").ok();
    let limits = ["--role", "user", "--user", owner.trim(), "--recipe", "say", "--recipe", "eval"];
    let token = yard.ok(&[&["token", "create", "shop"], &limits[..]].concat());
    let url = text(&yard.json(&["daemon", "status"])["url"]).to_owned();
    let post = |recipe: &str, value: &str| {
        yard.write("../body", serde_json::json!({"recipe": recipe, "params": {"v": value}}).to_string());
        yard.bash(&format!("curl -sS -H 'Authorization: Bearer {}' {url}/v1/jobs -d @../body", token.trim())).ok()
    };
    for (id, value) in [("1", "$(id)"), ("2", "it's $5 \"each\"")] {
        post("say", value);
        assert_eq!(yard.output(id), format!("{value}\n").repeat(3));
    }
    assert_contains(&post("eval", "$(id)"), "{{v}} cannot stay text");
}
