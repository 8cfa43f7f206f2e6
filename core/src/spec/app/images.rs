//! An app's `images`.

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::range::Range;
use crate::spec::source::{Reference, Remote, Selector, Signer, Update};

/// An image to pin. With none of `version`, `match` and `tag`, each container keeps the tag that it has.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ImageKeys {
    /// Without a tag. With `*` at its end, every image whose name starts so.
    name: String,
    /// The newest tag of three numbers in this range.
    #[schemars(extend("type" = ["string", "number", "null"]))]
    version: Option<String>,
    /// The tag for which the first group of this regular expression is greatest.
    #[serde(rename = "match")]
    pattern: Option<String>,
    /// This tag, such as `stable`.
    #[schemars(extend("type" = ["string", "number", "null"]))]
    tag: Option<String>,
    /// Defines ${vars.NAME} as the tag, and ${vars.NAME_ref} as the whole reference.
    var: Option<String>,
    update: Option<Update>,
    /// The cosign signature that it must have.
    verify: Option<Signer>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "ImageKeys")]
#[schemars(with = "ImageKeys")]
pub struct Image {
    pub name: String,
    pub selector: Option<Selector>,
    pub var: Option<String>,
    /// It has no bearing on a render.
    #[serde(skip)]
    pub update: Update,
    pub verify: Option<Signer>,
}

impl TryFrom<ImageKeys> for Image {
    type Error = String;

    fn try_from(ImageKeys { name, version, pattern, tag, var, update, verify }: ImageKeys) -> Result<Self, String> {
        version.as_deref().map(Range::parse).transpose()?;
        pattern
            .as_deref()
            .map(Regex::new)
            .transpose()
            .map_err(|_| "`match` is no regular expression; try it by itself")?;
        let mut selectors = [version.map(Selector::Version), pattern.map(Selector::Match), tag.map(Selector::Tag)]
            .into_iter()
            .flatten();
        let selector = selectors.next();
        let rules = [
            (selectors.next().is_some(), "an image takes only one of `version`, `match` and `tag`"),
            (
                Reference::parse(&name).name != name || name.is_empty() || name.contains([' ', '?', '#']),
                "an image's `name` has no scheme, tag or digest; use `tag`",
            ),
            (
                name.trim_end_matches('*').contains('*') || name.contains("://"),
                "an image's `name` has no scheme, and a `*` only at its end",
            ),
            (
                name.contains('*') && selector.is_some(),
                "a `name` with `*` stands for several images, so each keeps its own tag",
            ),
            (var.is_some() && selector.is_none(), "`var` needs one of `version`, `match` and `tag`"),
        ];
        match rules.into_iter().find(|(is_broken, _)| *is_broken) {
            Some((_, message)) => Err(message.into()),
            None => Ok(Self { name, selector, var, update: update.unwrap_or_default(), verify }),
        }
    }
}

impl Image {
    /// The tag that a variable has until the lock has a pin.
    pub const UNPINNED: &str = "unpinned";

    pub fn covers(&self, image: &Reference) -> bool {
        match self.name.strip_suffix('*') {
            Some(start) => image.name.starts_with(start) || image.full_name().starts_with(start),
            None => Reference::parse(&self.name).full_name() == image.full_name(),
        }
    }

    /// What the lock pins, if that does not depend on a container's tag.
    pub fn remote(&self) -> Option<Remote> {
        Some(Remote::Image { name: Reference::parse(&self.name).full_name(), selector: self.selector.clone()? })
    }
}
