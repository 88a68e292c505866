//! Comma-separated lists, as HTTP fields write them.

use std::borrow::Cow;

use http::header::{AsHeaderName, HeaderMap};

/// The trimmed, non-empty items of a list. A comma inside quotes does not separate.
pub(crate) fn items(text: &str) -> impl Iterator<Item = &str> {
    split(text, |c| c == ',')
}

/// Like [`items`], with other separators.
pub(crate) fn split(text: &str, is_separator: impl Fn(char) -> bool) -> impl Iterator<Item = &str> {
    let (mut quoted, mut escaped) = (false, false);
    text.split(move |c| {
        let literal = std::mem::take(&mut escaped);
        match c {
            '\\' if quoted && !literal => escaped = true,
            '"' if !literal => quoted = !quoted,
            _ => {}
        }
        !quoted && is_separator(c)
    })
    .map(str::trim_ascii)
    .filter(|item| !item.is_empty())
}

/// Whether a quote is left open, and so swallows the separators after it.
pub(crate) fn has_open_quote(text: &str) -> bool {
    text.replace("\\\"", "").matches('"').count() % 2 == 1
}

/// The lines of a field, as text.
pub(crate) fn lines(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = Cow<'_, str>> {
    headers.get_all(name).into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()))
}

/// A field's lines as one list. Empty if the field is absent.
pub(crate) fn field(headers: &HeaderMap, name: impl AsHeaderName) -> Cow<'_, str> {
    lines(headers, name).reduce(|joined, line| format!("{joined},{line}").into()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_protect_commas() {
        let found: Vec<_> = items(r#" a ,, b="c,\",d" ,e"#).collect();
        assert_eq!(found, ["a", r#"b="c,\",d""#, "e"]);
    }
}
