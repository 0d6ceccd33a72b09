//! A list of values, as in `--sweep` and `choice(…)`. A comma within quotes or brackets, or after a backslash, belongs to
//! its value.

pub fn split(list: &str) -> Result<Vec<String>, &'static str> {
    let mut values = Vec::new();
    let mut rest = Some(list);
    while let Some(list) = rest {
        let end = end_of_value(list)?;
        values.push(value(list[..end].trim())?);
        rest = list.get(end + 1..);
    }
    Ok(values)
}

/// Writes `values` so that [`split`] gives them back.
pub fn join(values: &[String]) -> String {
    let has_quotes = values.iter().filter(|value| value.contains(['\'', '"'])).count() > 1;
    let written = |value: &String| {
        let twice = split(&format!("{value},{value}"));
        let is_plain = twice.is_ok_and(|both| both.len() == 2 && both.iter().all(|it| it == value));
        if is_plain && !(has_quotes && value.contains(['\'', '"'])) {
            value.clone()
        } else {
            format!("'{}'", value.replace('\'', "\\'"))
        }
    };
    values.iter().map(written).collect::<Vec<_>>().join(",")
}

/// Where the first comma between two values is, or else the end.
fn end_of_value(list: &str) -> Result<usize, &'static str> {
    let bytes = list.as_bytes();
    let mut at = 0;
    let mut depth = 0u32;
    while at < bytes.len() {
        let next = bytes.get(at + 1);
        match bytes[at] {
            b'\\' if next == Some(&b',') => at += 1,
            b'\'' | b'"' => at = closing_quote(bytes, at).unwrap_or(at),
            // No list begins with a comma, so this bracket is text, as in `:(`.
            b'(' if next.is_none_or(|next| *next == b',') => {}
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            b',' if depth == 0 => return Ok(at),
            _ => {}
        }
        at += 1;
    }
    if depth > 0 {
        return Err(r#"a bracket is not closed; if it is meant so, put its value in quotes, as in "k='(a',b""#);
    }
    Ok(bytes.len())
}

/// Quotes begin and end where words do, so an apostrophe is none.
fn closing_quote(bytes: &[u8], open: usize) -> Option<usize> {
    let is_in_word = |byte: Option<&u8>| byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii());
    if is_in_word(bytes[..open].last()) {
        return None;
    }
    let ends_word = |byte: Option<&u8>| byte.is_none_or(|byte| b" ,:;.)]}".contains(byte));
    let closes = |&at: &usize| bytes[at] == bytes[open] && bytes[at - 1] != b'\\' && ends_word(bytes.get(at + 1));
    (open + 1..bytes.len()).find(closes)
}

/// Quotes around all of it only mark its ends.
fn value(text: &str) -> Result<String, &'static str> {
    match text.chars().next() {
        None => Err("a value is empty; is there a space after a comma? If it is meant so, write it as ''"),
        Some(quote @ ('\'' | '"')) if closing_quote(text.as_bytes(), 0) == Some(text.len() - 1) => {
            Ok(text[1..text.len() - 1].replace(&format!("\\{quote}"), &quote.to_string()))
        }
        Some(_) => Ok(text.replace("\\,", ",")),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn values_are_split_at_the_commas_between_them() {
        let values = |list: &str| super::split(list).map(|values| values.join("|"));
        for (list, meant) in [
            (r"1, [2,3],a\,b,x=y", "1|[2,3]|a,b|x=y"),
            ("'q,v','q,k,v'", "q,v|q,k,v"),
            (r#""a, b" , c,'',"'d,e'""#, "a, b|c||'d,e'"),
            ("smile :),frown :(,ok", "smile :)|frown :(|ok"),
            ("frown :(,smile :),sad :(", "frown :(|smile :)|sad :("),
            ("'(a',b", "(a|b"),
            ("[a-z]{,3},x[,1]", "[a-z]{,3}|x[,1]"),
            (r#""'>a,"'>b"#, r#""'>a|"'>b"#),
            ("it's,the dogs',café's,'90s,'00s", "it's|the dogs'|café's|'90s|'00s"),
            (r"'it's, so','a \'b\''", "it's, so|a 'b'"),
            (r#"["a","b)"],{"x":1,"y":2},(0,1]"#, r#"["a","b)"]|{"x":1,"y":2}|(0,1]"#),
            (r#"t='a,b',say "hi, you",5",6""#, r#"t='a,b'|say "hi, you"|5"|6""#),
        ] {
            assert_eq!(values(list).unwrap(), meant);
            assert_eq!(values(&super::join(&super::split(list).unwrap())).unwrap(), meant);
        }
        assert!(["", "1,", "1,,2"].into_iter().all(|list| values(list).is_err()));
        assert!(values("[1,2").unwrap_err().contains("put its value in quotes"));
    }
}
