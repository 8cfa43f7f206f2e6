//! What both ways of decrypting share: the form of an encrypted value, and the list of secrets to mask.

use base64::prelude::{BASE64_STANDARD, Engine};
use trueup_core::manifest::{Node, Shape};

pub const OPENING: &str = "ENC[AES256_GCM,";

pub fn text<'a>(node: &'a Node, key: &str) -> &'a str {
    node.get(key).and_then(Node::as_text).unwrap_or_default()
}

/// sops stores a comment in a list as one of its items.
pub fn drop_comments(node: &mut Node) {
    match &mut node.shape {
        Shape::Map(entries) => entries.iter_mut().for_each(|(_, value)| drop_comments(value)),
        Shape::List(items) => {
            items.retain(|it| !it.as_text().is_some_and(|it| it.starts_with(OPENING) && it.ends_with("type:comment]")));
            items.iter_mut().for_each(drop_comments);
        }
        Shape::Plain(_) | Shape::Text(_) => {}
    }
}

/// The value that replaces `sealed` at `path`, which is written `key:key:`. It is added to `secrets`.
pub fn revealed(sealed: &str, plain: &[u8], path: &str, secrets: &mut Vec<String>) -> Shape {
    let kind = sealed.trim_end_matches(']').rsplit(':').next().unwrap_or_default();
    // An object's kind and name appear in every report, so masking them would hide nothing.
    let names_the_object = ["apiVersion:", "kind:", "metadata:name:", "metadata:namespace:"].contains(&path);
    if kind != "bool" && !names_the_object {
        secrets.push(str::from_utf8(plain).map_or_else(|_| BASE64_STANDARD.encode(plain), String::from));
    }
    let plain = String::from_utf8_lossy(plain).into();
    if matches!(kind, "int" | "float" | "bool") { Shape::Plain(plain) } else { Shape::Text(plain) }
}
