//! Joining and shortening text.

/// Joins the items, or returns `None` if there are none.
pub fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> Option<String> {
    items.into_iter().map(|item| item.to_string()).reduce(|list, item| list + separator + &item)
}

/// Ends `text` with an ellipsis if it has more than `most` bytes.
pub fn cut(text: &mut String, most: usize) {
    if text.len() > most {
        *text = format!("{}…", &text[..text.floor_char_boundary(most)]);
    }
}
