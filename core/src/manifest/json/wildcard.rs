//! JSON pointers in which a step may be `*`, or `[name=sidecar]` for the items of a list that have that value.

use serde_json::Value;

use super::pointer::Json;

fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// `containers[name=a]` is two steps, and a `/` between brackets is part of the value.
fn steps(pattern: &str) -> Vec<&str> {
    let (mut steps, mut rest) = (Vec::new(), pattern);
    while !rest.is_empty() {
        let start = rest.strip_prefix('/').unwrap_or(rest);
        let selector_end =
            |text: &str| text.find(']').filter(|end| text.starts_with('[') && text[..*end].contains('='));
        let is_end = |(at, sign): &(usize, &str)| *sign == "/" || selector_end(&start[*at..]).is_some();
        let plain_end = || start.match_indices(['/', '[']).find(is_end).map_or(start.len(), |(at, _)| at);
        let (step, after) = start.split_at(selector_end(start).map_or_else(plain_end, |end| end + 1));
        steps.push(step);
        rest = after;
    }
    steps
}

fn has_value(item: &Value, key: &str, wanted: &str) -> bool {
    item[key].as_str().map_or_else(
        || item.get(key).is_some_and(|it| serde_json::from_str(wanted).ok().as_ref() == Some(it)),
        |text| text == wanted,
    )
}

/// Each place in `live` that `pattern` names, with the pointer to the same field in `declared`. Another writer may have
/// added items to a list, so an item that has a name is found by it. One that `declared` lacks gives None.
pub fn matches(pattern: &str, live: &Value, declared: &Value) -> Vec<(String, Option<String>)> {
    let mut found = vec![(String::new(), Some(String::new()))];
    for step in steps(pattern) {
        let selector = step.strip_prefix('[').and_then(|it| it.strip_suffix(']')?.split_once('='));
        let mut next = Vec::new();
        for (at, declared_at) in found {
            let same = |step: &str| (format!("{at}/{step}"), declared_at.as_ref().map(|it| format!("{it}/{step}")));
            let item = |(index, item): (usize, &Value)| {
                let key = selector.map(|(key, _)| key).or(item.get("name").map(|_| "name"));
                let position = |list: &String| {
                    let items = declared.list(list);
                    let position = key.map_or((index < items.len()).then_some(index), |key| {
                        items.iter().position(|it| it[key] == item[key])
                    });
                    Some(format!("{list}/{}", position?))
                };
                (format!("{at}/{index}"), declared_at.as_ref().and_then(position))
            };
            let items = live.list(&at).iter().enumerate();
            match selector {
                Some((key, wanted)) => next.extend(items.filter(|(_, it)| has_value(it, key, wanted)).map(item)),
                None if step == "*" => {
                    next.extend(items.map(item).chain(live.members(&at).map(|(key, _)| same(&escape(key)))))
                }
                None => next.push(same(step)),
            }
        }
        found = next;
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn an_item_is_found_in_the_manifest_by_its_name_wherever_it_stands() {
        let live = json!({"all": [{"name": "proxy", "v": 1}, {"name": "a/b", "v": 2, "port": 80}], "map": {"x/y": 1}});
        let declared = json!({"all": [{"name": "a/b", "port": 80}]});
        let matches = |pattern| json!(super::matches(pattern, &live, &declared));
        assert_eq!(matches("/all/*/v"), json!([["/all/0/v", null], ["/all/1/v", "/all/0/v"]]));
        for pattern in ["/all/[name=a/b]/v", "/all[name=a/b]/v", "/all/[port=80]/v"] {
            assert_eq!(matches(pattern), json!([["/all/1/v", "/all/0/v"]]), "{pattern}");
        }
        assert_eq!(matches("/all/0/v"), json!([["/all/0/v", "/all/0/v"]]));
        assert_eq!(matches("/map/*"), json!([["/map/x~1y", "/map/x~1y"]]));
        assert_eq!(matches("/absent/*/[a=b]/["), json!([]));
    }
}
