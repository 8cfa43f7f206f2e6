//! `${NAME}` and its bash-like forms, replaced in a built object as Flux's `postBuild` does.

use globset::GlobBuilder;

use super::scope::Vars;
use crate::manifest::{Fault, Node, Shape, yaml};

const OPT_OUT: &str = "kustomize.toolkit.fluxcd.io/substitute";
const MAX_NESTING: usize = 16;
/// Trimming and replacing take time that grows faster than the value.
const MAX_EDITED_BYTES: usize = 16 << 10;

pub fn envsubst(object: &mut Node, vars: &mut Vars) -> Result<(), Fault> {
    let opts_out = |section: &str| object.get("metadata")?.get(section)?.get(OPT_OUT)?.as_text();
    if [opts_out("labels"), opts_out("annotations")].contains(&Some("disabled")) {
        return Ok(());
    }
    replace(object, vars)
}

fn replace(node: &mut Node, vars: &mut Vars) -> Result<(), Fault> {
    let line = node.line;
    let locate = |message: String| Fault::at(line, message);
    match &mut node.shape {
        Shape::List(items) => items.iter_mut().try_for_each(|item| replace(item, vars))?,
        Shape::Map(entries) => {
            entries.iter_mut().flat_map(|(key, value)| [key, value]).try_for_each(|it| replace(it, vars))?;
        }
        Shape::Plain(text) | Shape::Text(text) if text.contains("${") || text.contains("$$") => {
            let expanded = expand(text, vars, 0).map_err(locate)?;
            node.shape = match is_printed_unquoted(text) {
                true => parse_value(&expanded, vars).ok_or_else(|| {
                    locate(format!("`{text}` is not valid YAML once it is replaced; put quotes into the variable"))
                })?,
                false => Shape::Text(expanded),
            };
        }
        Shape::Plain(_) | Shape::Text(_) => {}
    }
    Ok(())
}

/// Flux replaces in the object as Kustomize prints it, with no needless quotes. So a value may change its type.
fn is_printed_unquoted(text: &str) -> bool {
    let has_indicator = text.starts_with(|first| "#,[]{}&*!|>'\"%@` ".contains(first))
        || ["- ", "? ", "---"].iter().any(|start| text.starts_with(start));
    !has_indicator && !text.ends_with([' ', ':']) && ![": ", " #", "\n", "\t"].iter().any(|part| text.contains(part))
}

fn parse_value(text: &str, vars: &Vars) -> Option<Shape> {
    let mut document = yaml::parse_within(&format!("value: {text}"), &vars.budget).ok()?.documents.pop()?;
    Some(document.take("value")?.shape)
}

fn expand(text: &str, vars: &mut Vars, depth: usize) -> Result<String, String> {
    if depth > MAX_NESTING {
        return Err(format!("`${{` is nested past the limit of {MAX_NESTING}"));
    }
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        done += before;
        if let Some(inside) = after.strip_prefix('{') {
            let end = closing_brace(inside).ok_or("`${` has no closing `}`; write `$${` to keep it as text")?;
            done += &evaluate(&inside[..end], vars, depth)?;
            rest = &inside[end + 1..];
        } else {
            done.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    Ok(done + rest)
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1;
    let mut marks = text.match_indices(['$', '}']).filter(|(at, mark)| *mark == "}" || text[*at..].starts_with("${"));
    let is_last = |(_, mark): &(usize, &str)| {
        open += if *mark == "}" { -1 } else { 1 };
        open == 0
    };
    marks.find(is_last).map(|(at, _)| at)
}

/// `inside` is what stands between the braces.
fn evaluate(inside: &str, vars: &mut Vars, depth: usize) -> Result<String, String> {
    let unknown_form = || format!("`${{{inside}}}` is no form that `envsubst` knows; write `$${{` to keep it as text");
    let reference = inside.strip_prefix('#').unwrap_or(inside);
    let end = reference.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(reference.len());
    let (name, operation) = Some(reference.split_at(end)).filter(|_| end > 0).ok_or_else(unknown_form)?;
    let value = vars.take(name)?.map(|value| match value.as_text() {
        Some(text) => Ok(if value.is_null() { String::new() } else { text.replace('\n', "") }),
        None => Err(format!("the variable `{name}` is a list or a map, but `envsubst` takes text")),
    });
    let value = value.transpose()?;
    if let Some(default) = [":=", ":-", ":?", ":+", "="].iter().find_map(|sign| operation.strip_prefix(sign)) {
        return value.filter(|value| !value.is_empty()).map_or_else(|| expand(default, vars, depth + 1), Ok);
    }
    let value = value.ok_or_else(|| format!("{}, or write $${{{inside}}} to keep it as text", vars.undefined(name)))?;
    if reference != inside {
        return operation.is_empty().then(|| value.len().to_string()).ok_or_else(unknown_form);
    }
    let operation = expand(operation, vars, depth + 1)?;
    if !operation.is_empty() && value.len().max(operation.len()) > MAX_EDITED_BYTES {
        return Err(format!("`${{{inside}}}` is past the limit of 16 KiB for a value that is edited"));
    }
    vars.budget.spend(value.len() * operation.len()).map_err(|over| over.to_string())?;
    edit(&value, &operation).inspect(|edited| vars.derive(name, edited)).ok_or_else(unknown_form)
}

fn edit(value: &str, operation: &str) -> Option<String> {
    let (first, others) = value.split_at(value.ceil_char_boundary(1));
    let signs = ["^^", "^", ",,", ",", "##", "#", "%%", "%", "//", "/#", "/%", "/", ":", ""];
    let (sign, argument) = signs.into_iter().find_map(|sign| Some((sign, operation.strip_prefix(sign)?)))?;
    let (old, new) = replacement(argument);
    Some(match (sign, argument) {
        ("", "") => value.into(),
        ("^^", "") => value.to_uppercase(),
        (",,", "") => value.to_lowercase(),
        ("^", "") => first.to_uppercase() + others,
        (",", "") => first.to_lowercase() + others,
        ("#" | "##" | "%" | "%%", pattern) => trimmed(value, sign, pattern)?.into(),
        ("/", _) => value.replacen(&old, &new, 1),
        ("//", _) => value.replace(&old, &new),
        ("/#", _) => value.strip_prefix(&old).map_or_else(|| value.into(), |rest| new + rest),
        ("/%", _) => value.strip_suffix(&old).map_or_else(|| value.into(), |rest| rest.to_owned() + &new),
        (":", range) => slice(value, range)?,
        _ => return None,
    })
}

/// Splits `OLD/NEW`, in which `\/` is a slash.
fn replacement(argument: &str) -> (String, String) {
    let is_separator = |(at, _): &(usize, &str)| !argument[..*at].ends_with('\\');
    let end = argument.match_indices('/').find(is_separator).map_or(argument.len(), |(at, _)| at);
    (argument[..end].replace("\\/", "/"), argument.get(end + 1..).unwrap_or_default().replace("\\/", "/"))
}

/// One sign takes the shortest match, and two the longest.
fn trimmed<'a>(value: &'a str, sign: &str, pattern: &str) -> Option<&'a str> {
    let glob = GlobBuilder::new(pattern).build().ok()?.compile_matcher();
    let cuts = value.char_indices().map(|(at, _)| at).chain([value.len()]).map(|at| value.split_at(at));
    let oriented = cuts.map(|(head, tail)| if sign.starts_with('#') { (head, tail) } else { (tail, head) });
    let rests = oriented.filter(|(cut, _)| glob.is_match(cut)).map(|(_, rest)| rest);
    let chosen =
        if sign.len() == 1 { rests.max_by_key(|rest| rest.len()) } else { rests.min_by_key(|rest| rest.len()) };
    Some(chosen.unwrap_or(value))
}

/// `range` is `START` or `START:LENGTH`. A negative start counts from the end.
fn slice(value: &str, range: &str) -> Option<String> {
    let (start, length) = range.split_once(':').map_or((range, None), |(start, length)| (start, Some(length)));
    let start: isize = start.trim().parse().ok()?;
    let start = usize::try_from(start).unwrap_or_else(|_| value.chars().count().saturating_add_signed(start));
    let length = length.map_or(Some(usize::MAX), |length| length.trim().parse().ok())?;
    Some(value.chars().skip(start).take(length).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn replaced(text: &str) -> Result<Value, String> {
        let mut vars = Vars::for_cluster("prod");
        let defined =
            "{n: 3, file: dir/app.tar.gz, empty: '', quote: '\"', lines: \"a\\nb\", list: '[a, b]', pair: 'a: b'}";
        vars.push_map(&yaml::parse_one(defined).unwrap(), &"vars".into()).unwrap();
        let mut node = Node::text(text);
        envsubst(&mut node, &mut vars).map_err(|fault| fault.message)?;
        Ok(node.into_json().unwrap())
    }

    #[test]
    fn each_form_gives_what_it_gives_in_flux() {
        for (text, expected) in [
            ("${n}", json!(3)),
            ("${quote}${n}${quote}", json!("3")),
            ("${list}", json!(["a", "b"])),
            ("${empty}", json!(null)),
            ("a: ${n}\n", json!("a: 3\n")),
            ("${lines}", json!("ab")),
            ("${absent:=x}-${empty:-y}-${n=z}-${absent:=${cluster}}", json!("x-y-3-prod")),
            ("$n $${n} $$", json!("$n ${n} $")),
            ("${cluster^}${cluster^^}${#cluster}${cluster:1:2}${cluster: -1}", json!("ProdPROD4rod")),
            ("${file#*.} ${file##*.} ${file%.*} ${file%%.*}", json!("tar.gz gz dir/app.tar dir/app")),
            ("${file/./-} ${file//./-} ${file/\\//_}", json!("dir/app-tar.gz dir/app-tar-gz dir_app.tar.gz")),
        ] {
            assert_eq!(replaced(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn what_flux_refuses_is_refused() {
        let deep = format!("{}{}", "${absent:=".repeat(99), "}".repeat(99));
        for (text, words) in [
            ("${absent}", "unknown variable"),
            ("${n-d}", "no form"),
            ("${}", "no form"),
            ("${n", "no closing"),
            ("${pair}", "not valid YAML"),
            (&deep, "nested"),
        ] {
            assert!(replaced(text).unwrap_err().contains(words), "{text}");
        }
    }
}
