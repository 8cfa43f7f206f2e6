//! Writes YAML and JSON for another program's YAML parser to read.

use serde_json::Value;

use super::{Node, Shape, scalar};

/// JSON allows these characters unescaped, but YAML refuses them or reads them as line breaks.
fn needs_escape(character: char) -> bool {
    matches!(character, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// JSON that means the same when it is read as YAML.
pub fn json(value: &Value) -> String {
    let text = serde_json::to_string(value).unwrap_or_default();
    if !text.contains(needs_escape) {
        return text;
    }
    text.chars().map(|it| if needs_escape(it) { format!("\\u{:04x}", u32::from(it)) } else { it.into() }).collect()
}

/// Writes YAML in its original order. Unquoted scalars stay unquoted, so the reading program decides their type.
pub fn emit(documents: &[Node]) -> String {
    let texts = documents.iter().map(|document| {
        let mut text = String::new();
        write(document, 0, &mut text);
        format!("{}\n", text.trim_start())
    });
    texts.collect::<Vec<_>>().join("---\n")
}

fn write(node: &Node, depth: usize, text: &mut String) {
    let items = node.items().iter().map(|item| ("-".to_owned(), item));
    let entries = node.entries().iter().map(|(key, value)| (format!("{}:", inline(key)), value));
    let mut children = items.chain(entries).peekable();
    if children.peek().is_none() {
        text.extend([" ", &inline(node)]);
    }
    for (label, child) in children {
        text.extend(["\n", &"  ".repeat(depth), &label]);
        write(child, depth + 1, text);
    }
}

fn inline(node: &Node) -> String {
    let fits_a_line =
        |text: &str| !text.contains(|it: char| it.is_control() || needs_escape(it)) && !text.starts_with("---");
    match &node.shape {
        // The parser reports an empty value as `~`.
        Shape::Plain(text) if text == "~" => String::new(),
        Shape::Plain(text) if fits_a_line(text) => text.clone(),
        Shape::Text(text) if needs_no_quotes(text) => text.clone(),
        Shape::Plain(text) | Shape::Text(text) => json(&text.as_str().into()),
        Shape::List(_) => "[]".into(),
        Shape::Map(_) => "{}".into(),
    }
}

/// Whether the text is written without quotes. Kustomize gives a patched value the quotes of the value that it
/// replaces, and a patch may put a number in place of a port's name, a percentage or a quantity.
fn needs_no_quotes(text: &str) -> bool {
    let unit = text.trim_start_matches(|it: char| it.is_ascii_digit());
    let is_word = text.starts_with(|it: char| it.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        && scalar::boolean(text).is_none()
        && !scalar::is_null(text);
    is_word || unit != text && ["%", "m", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti"].contains(&unit)
}
