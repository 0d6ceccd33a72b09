//! `~/.pgpass`, whose lines are `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The password in the first line that is for this host, port, database and user.
pub(super) fn find(file: &Path, wanted: [&str; 4]) -> Option<String> {
    if is_exposed(file) {
        return None;
    }
    let text = std::fs::read(file).ok()?;
    String::from_utf8_lossy(&text).lines().find_map(|line| password_in(line, wanted))
}

/// libpq does not use a file that others have rights to.
fn is_exposed(file: &Path) -> bool {
    file.metadata().is_ok_and(|it| it.mode() & 0o077 != 0)
}

fn password_in(mut line: &str, wanted: [&str; 4]) -> Option<String> {
    for value in wanted {
        let (field, rest) = split_field(line);
        if field != value && !line.starts_with("*:") {
            return None;
        }
        line = rest?;
    }
    Some(split_field(line).0)
}

/// The first field without its backslashes, and what follows the colon that ends it.
fn split_field(line: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            ':' => return (field, Some(chars.as_str())),
            '\\' => field.push(chars.next().unwrap_or(c)),
            _ => field.push(c),
        }
    }
    (field, None)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_has_wildcards_and_escapes() {
        let password = |line| super::password_in(line, ["::1", "5432", "lab", "ada"]);
        assert_eq!(password(r"\:\:1:*:lab:ada:a\:b\\c:note").as_deref(), Some(r"a:b\c"));
        for line in ["*:5433:*:*:x", r"\*:*:*:*:x", "#*:*:*:*:x", "*:*:*:ada", ""] {
            assert_eq!(password(line), None, "{line}");
        }
    }
}
