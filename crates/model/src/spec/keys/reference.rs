//! Keeps the table of keys in `docs/jobs.md` equal to the declarations.

use std::fmt::Write;
use std::{env, fs};

use super::JobKey;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/jobs.md");
const TABLE_HEAD: &str = "| Key | Default | Meaning |\n|---|---|---|\n";
const UPDATE_VARIABLE: &str = "TRAINYARD_UPDATE_DOCS";

fn table_rows() -> String {
    let mut rows = String::new();
    for key in JobKey::in_help_order().into_iter().filter(|key| !key.meaning.is_empty()) {
        let flag = key.flag_name();
        let other_name = if flag == key.name.replace('_', "-") { String::new() } else { format!(" (`--{flag}`)") };
        let row = format!("| `{}`{other_name} | {} | {} |", key.name, key.default, key.meaning);
        writeln!(rows, "{}", row.replace("|  |", "| |")).unwrap();
    }
    rows
}

#[test]
fn the_docs_list_the_keys_as_they_are_declared() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (before, rest) = page.split_once(TABLE_HEAD).unwrap();
    let (_, after) = rest.split_once("\n\n").unwrap();
    let expected = format!("{before}{TABLE_HEAD}{}\n{after}", table_rows());
    if env::var_os(UPDATE_VARIABLE).is_some() {
        fs::write(PAGE, expected).unwrap();
    } else {
        assert!(page == expected, "docs/jobs.md is out of date; run this test with {UPDATE_VARIABLE}=1");
    }
}
