//! Text for another program's YAML parser.

use serde_json::Value;

use super::{Node, Shape, scalar};

/// JSON allows these raw, but YAML refuses them or reads them as line breaks.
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

/// Keeps the order, and leaves what was unquoted for the reader to give a type by its own rules.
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
        // The parser's word for an empty value.
        Shape::Plain(text) if text == "~" => String::new(),
        Shape::Plain(text) if fits_a_line(text) => text.clone(),
        Shape::Text(text) if needs_no_quotes(text) => text.clone(),
        Shape::Plain(text) | Shape::Text(text) => json(&text.as_str().into()),
        Shape::List(_) => "[]".into(),
        Shape::Map(_) => "{}".into(),
    }
}

/// Kustomize gives a patch's value the quotes of the one that it replaces, and a number may replace a port's name,
/// a percentage or a quantity.
fn needs_no_quotes(text: &str) -> bool {
    let unit = text.trim_start_matches(|it: char| it.is_ascii_digit());
    let is_word = text.starts_with(|it: char| it.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        && scalar::boolean(text).is_none()
        && !scalar::is_null(text);
    is_word || unit != text && ["%", "m", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti"].contains(&unit)
}
