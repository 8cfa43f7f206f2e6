/// The candidate that `typed` was most likely meant to be.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let scored = candidates.into_iter().map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name));
    let close = scored.filter(|(score, name)| *score > 0.75 || strsim::damerau_levenshtein(&typed, name) == 1);
    close.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// Such as "unknown app `wbe`; did you mean `web`?".
pub fn unknown_name<'a>(what: &str, typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let mut seen = std::collections::HashSet::new();
    let names: Vec<&str> = candidates.into_iter().filter(|name| seen.insert(*name)).collect();
    match nearest(typed, names.iter().copied()) {
        Some(name) => format!("unknown {what} `{typed}`; did you mean `{name}`?"),
        None if (1..=24).contains(&names.len()) => {
            format!("unknown {what} `{typed}`; use one of: {}", names.join(", "))
        }
        None => format!("unknown {what} `{typed}`"),
    }
}
