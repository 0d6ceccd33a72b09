//! Values against real shells.

use std::path::Path;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::spec::{Draft, FieldErrors, Placeholders, Program, Table};

/// Each prints the value between `<` and `>`.
const PLACES: &[&str] = &[
    "printf '<%s>' {{v}}",
    "printf '<%s>' '{{v}}'",
    r#"printf '<%s>' "{{v}}""#,
    r#"printf %s \<{{v}}">""#,
    r#"printf %s "$(printf '<%s>' {{v}})""#,
    r#"printf %s "$(printf '<%s>' '{{v}}')""#,
    r#"printf %s "`printf '<%s>' {{v}}`""#,
    r#"printf '<%s>' "${UNSET:-{{v}}}""#,
    "printf '<%s>' ${UNSET:-{{v}}}",
    "printf '<%s>' ${UNSET:-'{{v}}'}",
    r#"printf %s "$(case a in a) printf '<%s>' {{v}} ;; esac)""#,
    r#"printf %s "$(case a in (b) ;; a) printf '<%s>' '{{v}}' ;; esac)""#,
    r#"x="it's \""; y={{v}}; printf '<%s>' "$y""#,
    r#"e=; printf '<%s>' "$e{{v}}""#,
    "# don't {{v}}\nprintf '<%s>' {{v}}",
    "cat <<EOF\n<{{v}}>\nEOF",
    "cat <<-EOF | cat\n\t<{{v}}>\n\tEOF",
    "cat <<EOF\n$(printf '<%s>' '{{v}}')\nEOF",
    "cat >/dev/null <<'A' <<B\ndon't \"\nA\nit's {{v}}\nB\nprintf '<%s>' '{{v}}'",
    r#"f() { printf '<%s>' "$@"; }; (f {{v}})"#,
    r#"for x in {{v}}; do printf '<%s>' "$x"; done"#,
    "case {{v}} in {{v}}) printf '<%s>' {{v}} ;; esac",
    r#"x={{v}}.; printf '<%s>' {{v}}; [ "${x#{{v}}}" = . ]"#,
    r#"sh -c 'printf "<%s>" "$1"' sh {{v}}"#,
];
const BASH_PLACES: &[&str] = &[
    r"printf %s $'\x3c{{v}}\x3e'",
    "cat <<<'<{{v}}>'",
    "cat <(printf '<%s>' {{v}})",
    ": $(:); f() { printf '<%s>' {{v}}; }; export -f f; bash -c f",
    "printf '<'; printf %s {{v}}>&1; echo '>'",
    r#"eval "$(echo :)"; printf '<%s>' "{{v}}" | sha1sum >/dev/null; printf '<%s>' {{v}}"#,
];
/// In these a value is either refused or text.
const NARROW_PLACES: &[&str] = &[
    "cat <<'EOF'\n<{{v}}>\nEOF",
    "{ printf '<'; cat; } <<\\EOF | tr -d '\\n'; echo '>'\n{{v}}\nEOF",
    "sh <<EOF\nprintf '<%s>' {{v}}\nEOF",
    r#"eval "printf '<%s>' {{v}}""#,
    r#"bash -ec 'printf "<%s>" {{v}}'"#,
    "cat <<EOF | bash\nprintf '<%s>' {{v}}\nEOF",
    "cat >run.sh <<EOF\nprintf '<%s>' {{v}}\nEOF\nbash run.sh; rm run.sh",
    "timeout 9 bash <<EOF\nprintf '<%s>' {{v}}\nEOF",
    r#"bash <<<"printf '<%s>' {{v}}""#,
    r#"echo "printf '<%s>' {{v}}" | sh"#,
    r#"bash -o errexit -c -- "printf '<%s>' {{v}}""#,
    r#""$BASH" -c "printf '<%s>' {{v}}""#,
    r#""bash" -c "printf '<%s>' $(printf %s {{v}})""#,
    r#"line="printf '<%s>' {{v}}"; eval "$line""#,
    r#"flock . -c "printf '<%s>' {{v}}""#,
    "n={{v}}; (: $((n + 1))) 2>/dev/null; printf '<%s>' {{v}}",
    "(: $(( {{v}} ))) 2>/dev/null; printf '<%s>' {{v}}",
    "([[ {{v}} -gt 1 ]]) 2>/dev/null; printf '<%s>' {{v}}",
    "(x=abc; : ${x:{{v}}}; a[{{v}}]=1) 2>/dev/null; printf '<%s>' {{v}}",
];

fn filled(draft: Draft, value: &str) -> Result<Program, FieldErrors> {
    let draft = Draft { params: Table::from([("v".into(), value.into())]), name: Some("n".into()), ..draft };
    Ok(Placeholders::default().fill(draft.resolve()?).program)
}

fn line(template: &str, value: &str) -> Result<String, FieldErrors> {
    Ok(filled(Draft { shell: Some(template.into()), ..Draft::default() }, value)?.argv().pop().unwrap())
}

/// What it prints, if it has succeeded and has made no file.
fn run(shell: &str, line: &str, folder: &Path) -> Option<String> {
    let output = Command::new(shell).args(["-c", line]).current_dir(folder).output().unwrap();
    let is_clean = output.status.success() && folder.read_dir().unwrap().count() == 1;
    is_clean.then(|| String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
}

fn values() -> impl Strategy<Value = String> {
    let pieces: &[&str] = &[
        "$(touch ran)",
        "`touch ran`",
        "a[$(touch ran)]",
        "; touch ran;",
        "\nEOF\ntouch ran\n",
        "EOF",
        "'",
        "\"",
        "\\",
        "$",
        "$5",
        "${HOME}",
        "*",
        "~",
        " ",
        "\t",
        "\n",
        "#",
        ")",
        "}",
        "{a,b}",
        "&",
        ">ran",
        "{{v}}",
        "-n",
        "7",
        "a,b",
        "é",
        "word",
        "esac",
        "$@",
        "!",
    ];
    prop::collection::vec(prop::sample::select(pieces), 0..4).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_value_is_text_at_every_place_or_is_refused(value in values()) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("for-a-wildcard"), "").unwrap();
        let expected = Some(format!("<{value}>"));
        for template in PLACES.iter().chain(BASH_PLACES) {
            let line = line(template, &value).unwrap();
            for shell in if BASH_PLACES.contains(template) { &["bash"][..] } else { &["bash", "sh"] } {
                prop_assert_eq!(&run(shell, &line, folder.path()), &expected, "{}: {}", shell, line);
            }
        }
        for line in NARROW_PLACES.iter().filter_map(|template| line(template, &value).ok()) {
            prop_assert_eq!(&run("bash", &line, folder.path()), &expected, "{}", line);
        }
    }
}

#[test]
fn a_refusal_names_the_placeholder_and_spares_ordinary_values() {
    for template in NARROW_PLACES {
        assert!(line(template, "42").is_ok(), "{template}");
        let errors = line(template, "a[$(id)]").unwrap_err();
        assert!(errors.0["shell"].starts_with("{{v}} cannot stay text"), "{errors}");
    }
    assert_eq!(line("train --lr {{v}} 2>{{v}}.log", "1e-3").unwrap(), "train --lr 1e-3 2>1e-3.log");
    assert_eq!(line("bash run.sh --prompt {{v}}", "a cat").unwrap(), "bash run.sh --prompt 'a cat'");
}

#[test]
fn a_dollar_or_a_backslash_before_a_value_stands_for_itself() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("one"), "").unwrap();
    let line = line(r#"printf '%s ' "${{v}}" "C:\{{v}}""#, "5").unwrap();
    assert_eq!(run("sh", &line, folder.path()).unwrap(), r"$5 C:\5 ");
}

#[test]
fn a_value_is_part_of_a_variables_name_only_between_its_braces() {
    assert_eq!(line("ls ${DATA_{{v}}}", "train").unwrap(), "ls ${DATA_train}");
    assert!(line("ls ${DATA_{{v}}}", "x:-y").is_err());
    assert!(line("ls $DATA_{{v}}", "train").is_err());
}

#[test]
fn the_argument_after_sh_c_is_a_shell_line_too() {
    for shell in ["sh -c", "bash -o errexit -c", "bash -O extglob -c", "bash -c --", "bash -c -e", "flock / -c"] {
        let command = shell.split(' ').chain(["printf %s {{v}}"]).map(Into::into).collect();
        let argv = filled(Draft { command: Some(command), ..Draft::default() }, "$(id) 'a").unwrap().argv();
        assert_eq!(Command::new(&argv[0]).args(&argv[1..]).output().unwrap().stdout, b"$(id) 'a", "{shell}");
    }
}
