//! The dotenv and INI formats, as the YAML document that has the same values and the same MAC.

use trueup_core::manifest::{Node, Shape};

/// The child under `step`, which is `map_KEY`, `list_INDEX` or, at the top, a key. It is made if need be.
fn child<'a>(node: &'a mut Node, step: &str) -> Option<&'a mut Node> {
    if let Some(index) = step.strip_prefix("list_").and_then(|index| index.parse::<u8>().ok()).map(usize::from) {
        if node.items().is_empty() {
            node.shape = Shape::List(Vec::new());
        }
        let Shape::List(items) = &mut node.shape else { return None };
        items.resize(items.len().max(index + 1), Node::empty_map());
        return items.get_mut(index);
    }
    let (Shape::Map(entries), key) = (&mut node.shape, step.strip_prefix("map_").unwrap_or(step)) else { return None };
    let position = entries.iter().position(|(name, _)| name.as_text() == Some(key)).unwrap_or(entries.len());
    entries.extend((position == entries.len()).then(|| (Node::text(key), Node::empty_map())));
    Some(&mut entries[position].1)
}

/// Rebuilds the `sops` block from keys such as `age__list_0__map_enc`.
fn metadata<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Node {
    const MAX_KEYS: usize = 2000;
    const MAX_STEPS: usize = 8;
    let mut sops = Node::empty_map();
    for (key, value) in pairs.take(MAX_KEYS) {
        if let Some(leaf) = key.splitn(MAX_STEPS, "__").try_fold(&mut sops, child) {
            *leaf = Node::text(value.replace("\\n", "\n"));
        }
    }
    sops
}

fn map(entries: impl IntoIterator<Item = (Node, Node)>) -> Node {
    Node { line: 0, shape: Shape::Map(entries.into_iter().collect()) }
}

fn pairs(node: &Node) -> impl Iterator<Item = (&str, &str)> {
    node.entries().iter().filter_map(|(key, value)| key.as_text().zip(value.as_text()))
}

/// Gives the `sops` block and the values. In this format sops writes a line break as `\n`.
pub fn read_dotenv(content: &str) -> (Node, Node) {
    let pairs = content.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='));
    let values = pairs.clone().filter(|(key, _)| !key.starts_with("sops_"));
    let sops = metadata(pairs.filter_map(|(key, value)| Some((key.strip_prefix("sops_")?, value))));
    (sops, map(values.map(|(key, value)| (Node::text(key), Node::text(value.replace("\\n", "\n"))))))
}

pub fn write_dotenv(values: &Node) -> String {
    pairs(values).map(|(key, value)| format!("{key}={}\n", value.replace('\n', "\\n"))).collect()
}

/// Splits off the value that `text` starts with. One in triple quotes may span lines.
fn ini_value(text: &str) -> (&str, &str) {
    let text = text.trim_start_matches([' ', '\t']);
    text.strip_prefix(r#"""""#).and_then(|quoted| quoted.split_once(r#"""""#)).unwrap_or_else(|| {
        let (value, rest) = text.split_once('\n').unwrap_or((text, ""));
        (value.trim().trim_matches('`'), rest)
    })
}

/// Gives the `sops` block and the other sections.
pub fn read_ini(content: &str) -> (Node, Node) {
    let (mut sections, mut rest) = (vec![("DEFAULT", Vec::new())], content.trim_start());
    while !rest.is_empty() {
        let (line, mut after) = rest.split_once('\n').unwrap_or((rest, ""));
        if let Some(name) = line.trim_end().strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
            sections.push((name, Vec::new()));
        } else if let Some((key, _)) = line.split_once('=').filter(|_| !line.starts_with([';', '#']))
            && let Some((_, pairs)) = sections.last_mut()
        {
            let value;
            (value, after) = ini_value(&rest[key.len() + 1..]);
            pairs.push((key.trim(), value));
        }
        rest = after.trim_start();
    }
    let sops = metadata(sections.extract_if(.., |(name, _)| *name == "sops").flat_map(|(_, pairs)| pairs));
    let section =
        |pairs: Vec<(&str, &str)>| map(pairs.into_iter().map(|(key, value)| (Node::text(key), Node::text(value))));
    (sops, map(sections.into_iter().map(|(name, pairs)| (Node::text(name), section(pairs)))))
}

/// Aligns and quotes as sops does.
pub fn write_ini(sections: &Node) -> String {
    let quoted = |value: &str| match () {
        () if value.contains(['\n', '`']) => format!(r#""""{value}""""#),
        () if value.contains(['#', ';']) => format!("`{value}`"),
        () if value.trim() != value => format!("\"{value}\""),
        () => value.into(),
    };
    let texts = sections.entries().iter().map(|(name, section)| {
        let heading = name.as_text().filter(|name| *name != "DEFAULT").map(|name| format!("[{name}]\n"));
        let width = pairs(section).map(|(key, _)| key.len()).max().unwrap_or(0).min(200);
        let lines = pairs(section).map(|(key, value)| format!("{key:width$} = {}\n", quoted(value)));
        heading.into_iter().chain(lines).collect::<String>()
    });
    texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
}
