//! Which generator gets each name, when names clash or a generator has too many.

use std::collections::{BTreeMap, BTreeSet};

use crate::spec::scalars::AppName;

/// The names that one generator asks for, in its own order.
pub struct Claim<'a> {
    pub generator: &'a AppName,
    pub names: Vec<&'a AppName>,
    pub max: usize,
    /// If its list is not whole, it keeps each app that it has on record.
    pub is_whole: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Roster {
    /// Each name's generator, or None for an app with a spec of its own.
    pub makers: BTreeMap<AppName, Option<AppName>>,
    /// By generator: a name that it and another maker both ask for, and that other maker.
    pub clashes: BTreeMap<AppName, (AppName, Option<AppName>)>,
    /// By generator: the names that wait because of its `max`.
    pub waiting: BTreeMap<AppName, Vec<AppName>>,
}

impl Roster {
    /// `recorded` has the maker of each app that the cluster knows. That maker keeps the name for as long as it asks for
    /// it. Any other name goes to a spec of its own, or else to the first of `claims`.
    pub fn draw_up(specs: &BTreeSet<AppName>, claims: &[Claim], recorded: &BTreeMap<AppName, Option<AppName>>) -> Self {
        let (mut roster, mut kept) = (Self::default(), BTreeMap::new());
        for claim in claims {
            let asked: BTreeSet<&AppName> = claim.names.iter().copied().collect();
            let own = recorded.iter().filter(|(_, maker)| maker.as_ref() == Some(claim.generator));
            let own = own.map(|(name, _)| name).filter(|name| !claim.is_whole || asked.contains(name));
            kept.extend(own.map(|name| (name, claim.generator)));
        }
        for name in specs {
            match kept.get(name).filter(|generator| **generator != name) {
                Some(generator) => drop(roster.clashes.insert((*generator).clone(), (name.clone(), None))),
                None => drop(roster.makers.insert(name.clone(), None)),
            }
        }
        // A generator's own name is where its faults are reported.
        kept.extend(claims.iter().map(|claim| (claim.generator, claim.generator)));
        for claim in claims {
            let is_own = |name: &&AppName| *name != claim.generator && kept.get(name) == Some(&claim.generator);
            let mut room = claim.max.saturating_sub(claim.names.iter().copied().filter(is_own).count());
            for name in claim.names.iter().copied() {
                let rival = roster.makers.get(name).cloned().or_else(|| Some(Some((*kept.get(name)?).clone())));
                if let Some(rival) = rival.filter(|_| !is_own(&name)) {
                    roster.clashes.entry(claim.generator.clone()).or_insert((name.clone(), rival));
                } else if is_own(&name) || room > 0 {
                    room -= usize::from(!is_own(&name));
                    roster.makers.insert(name.clone(), Some(claim.generator.clone()));
                } else {
                    roster.waiting.entry(claim.generator.clone()).or_default().push(name.clone());
                }
            }
        }
        roster
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each claim is a generator and its names. A list that ends in `?` is not whole. Each record is `NAME=MAKER`.
    fn draw_up(specs: &str, claims: &[(&str, &str)], recorded: &str) -> String {
        let names = |text: &str| -> Vec<AppName> {
            text.split([' ', '?']).filter(|it| !it.is_empty()).map(Into::into).collect()
        };
        let lists: Vec<_> =
            claims.iter().map(|(name, list)| (AppName::from(*name), names(list), !list.ends_with('?'))).collect();
        let claims: Vec<_> = (lists.iter())
            .map(|(generator, names, is_whole)| Claim {
                generator,
                names: names.iter().collect(),
                max: 2,
                is_whole: *is_whole,
            })
            .collect();
        let records = recorded.split(' ').filter_map(|it| it.split_once('='));
        let recorded = records.map(|(name, maker)| (name.into(), (!maker.is_empty()).then(|| maker.into()))).collect();
        let roster = Roster::draw_up(&names(specs).into_iter().collect(), &claims, &recorded);
        let makers = roster.makers.iter().map(|(name, maker)| format!("{name}={}", maker.as_deref().unwrap_or("")));
        let clashes = roster.clashes.iter().map(|(generator, (name, _))| format!("{generator}!{name}"));
        let waiting = roster.waiting.values().flatten().map(|name| format!("{name}…"));
        makers.chain(clashes).chain(waiting).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn in_a_clash_the_app_that_has_the_record_stays() {
        assert_eq!(draw_up("a", &[("g", "a b")], ""), "a= b=g g!a");
        assert_eq!(draw_up("a", &[("g", "a b")], "a=g"), "a=g b=g g!a");
        assert_eq!(draw_up("", &[("g", "a"), ("h", "a")], ""), "a=g h!a");
        assert_eq!(draw_up("", &[("g", "a"), ("h", "a")], "a=h"), "a=h g!a");
        assert_eq!(draw_up("", &[("g", "h"), ("h", "a")], ""), "a=h g!h");
    }

    #[test]
    fn a_name_moves_only_once_its_maker_is_known_to_have_dropped_it() {
        assert_eq!(draw_up("", &[("g", "a"), ("h", "")], "a=h"), "a=g");
        assert_eq!(draw_up("", &[("g", "a"), ("h", "?")], "a=h"), "g!a");
    }

    #[test]
    fn past_the_limit_only_new_apps_wait() {
        assert_eq!(draw_up("", &[("g", "a b c")], "c=g"), "a=g c=g b…");
        assert_eq!(draw_up("", &[("g", "a b c d")], "b=g c=g d=g"), "b=g c=g d=g a…");
    }
}
