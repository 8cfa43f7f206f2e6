use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;

/// Removes terminal escapes, direction overrides, and control characters other than newlines and tabs.
pub fn printable(text: &str) -> String {
    static UNPRINTABLE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let escapes = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]P^_X][^\x07\x1b\n]*(\x07|\x1b\\)?|\x1b[ -/]*[0-~]";
        Regex::new(&format!(r"{escapes}|[\x00-\x08\x0b-\x1f\x7f-\x9f\u{{202a}}-\u{{202e}}\u{{2066}}-\u{{2069}}]")).ok()
    });
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')) {
        return text.into();
    }
    UNPRINTABLE.as_ref().map_or_else(String::new, |pattern| pattern.replace_all(text, "").into())
}

/// Makes text printable, on one line, and at most `limit` characters long. The middle is cut out, because an error's
/// cause tends to come last.
pub fn one_line(text: &str, limit: usize) -> String {
    let characters: Vec<char> = printable(text).trim_end().replace(['\n', '\t'], " ").chars().collect();
    if characters.len() <= limit {
        return characters.into_iter().collect();
    }
    let (head, tail) = (limit / 2, limit - limit / 2 - 1);
    characters[..head].iter().chain(&['…']).chain(&characters[characters.len() - tail..]).collect()
}

/// A number with its noun: "1 object", "2 objects".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A list for a message, cut short if it is long: "a, b, c, d and 2 more".
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(4).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn short_revision(revision: &str) -> &str {
    revision.get(..7).unwrap_or(revision)
}

pub fn spoken_time(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_overrides_are_removed_and_long_lines_lose_their_middle() {
        assert_eq!(printable("\x1b[31mred\x1b[0m \x1b]0;title\x07é\r\u{202e}\n"), "red é\n");
        assert_eq!(one_line("start\n of a long line with an end", 11), "start…n end");
    }
}
