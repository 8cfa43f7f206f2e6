use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};

use super::image::{Selector, Update};
use super::kustomize::{KustomizeEdits, Patch};
use crate::manifest::GroupKind;
use crate::spec::Range;
use crate::spec::de::Raw;
use crate::spec::range::parse_version;

/// One place that an app's objects come from. Give one of `path`, `url`, `chart`, `oci` and `git`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SourceKeys {
    /// By which a cluster's `overrides` tell it from the app's other sources.
    #[serde(rename = "name")]
    _name: Option<String>,
    /// A file, a folder of manifests, a kustomization or a chart: in this repository, or inside the source beside it.
    path: Option<String>,
    /// YAML, JSON or a .tar.gz archive.
    url: Option<String>,
    /// Pins `url` without the lock file.
    sha256: Option<String>,
    /// A chart's name (with `repo`), `oci://host/name`, or a path in this repository.
    chart: Option<String>,
    /// The chart repository's address.
    repo: Option<String>,
    /// The chart's version, or a range as Helm writes them.
    #[schemars(extend("type" = ["string", "number", "null"]))]
    version: Option<String>,
    /// The Helm release's name. Default: the app's name.
    release: Option<String>,
    /// True: run the chart's `test` hooks after each change, as smoke tests.
    test: Option<bool>,
    /// Values files in this repository. Later ones win.
    values_files: Option<Vec<ValuesFile>>,
    /// Values, which win over `valuesFiles`.
    #[schemars(with = "Option<Map<String, Value>>")]
    values: Option<Raw>,
    /// An artifact: `host/name:tag` or `host/name@sha256:...`.
    oci: Option<String>,
    /// A git repository's address.
    git: Option<String>,
    /// A branch, tag or commit of `git`. Default: its HEAD.
    #[serde(rename = "ref")]
    #[schemars(extend("type" = ["string", "number", "null"]))]
    reference: Option<String>,
    /// Track a git ref, chart range or OCI tag without the lock file.
    follow: Option<bool>,
    /// With `auto`, `trueup update --auto` and the daemon move its pin.
    update: Option<Update>,
    /// Decrypt the SOPS files of this `git` source with the platform's keys.
    decrypt: Option<bool>,
    /// The cosign signature that an `oci` source or an oci:// chart must have.
    verify: Option<Signer>,
    /// Kinds to leave out, as Kind, Kind.group or *.group.
    exclude: Option<Vec<String>>,
    kustomize: Option<KustomizeEdits>,
    /// After the build, replace `${NAME}` and `${NAME:=default}` from the app's variables, as Flux does.
    envsubst: Option<bool>,
    #[serde(rename = " mayBeChart")]
    #[schemars(skip)]
    may_be_chart: Option<Raw>,
}

/// A path, or `{path, optional: true}` for a file that may be missing.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "a values file is a path, or {path: PATH, optional: true}")]
enum ValuesFile {
    Path(String),
    Keys {
        path: String,
        #[serde(default)]
        optional: bool,
    },
}

/// Give `key`, or both `identity` and `issuer`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct VerifyKeys {
    /// A public key's file in this repository.
    key: Option<String>,
    /// The name in a keyless signature's certificate, such as a workflow's address.
    identity: Option<String>,
    /// The OIDC issuer that vouched for `identity`.
    issuer: Option<String>,
}

/// Who must have signed a source.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "VerifyKeys")]
#[schemars(with = "VerifyKeys")]
pub enum Signer {
    /// In a spec it is the key's path, and in a check its text.
    Key(String),
    Keyless {
        identity: String,
        issuer: String,
    },
}

impl Signer {
    /// From the text of a key's file. A checkout may have other line endings than the commit.
    pub fn key(text: &str) -> Self {
        Self::Key(text.trim().replace('\r', ""))
    }
}

impl TryFrom<VerifyKeys> for Signer {
    type Error = &'static str;

    fn try_from(VerifyKeys { key, identity, issuer }: VerifyKeys) -> Result<Self, Self::Error> {
        match [key, identity, issuer].map(|text| text.filter(|text| !text.is_empty())) {
            [Some(path), None, None] => Ok(Self::Key(path)),
            [None, Some(identity), Some(issuer)] => Ok(Self::Keyless { identity, issuer }),
            _ => Err("`verify` takes either `key`, or both `identity` and `issuer`"),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Source {
    /// The remote source, or None for the repository itself.
    pub remote: Option<Remote>,
    /// The path inside the remote or the repository. It is empty for the root.
    pub path: String,
    pub follow: bool,
    pub chart: Chart,
    // Records hold a digest of the source, which the rest must not change for one that does not use them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub decrypt: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Signer>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kustomize: Option<Box<KustomizeEdits>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub envsubst: bool,
    #[serde(skip)]
    pub update: Update,
}

impl Source {
    /// Set on a remote source whose values come from a pattern, and count only if it turns out to be a chart.
    pub(crate) const MAY_BE_CHART: &str = " mayBeChart";

    pub fn excludes(&self, kind: &GroupKind) -> bool {
        self.exclude.iter().any(|pattern| match pattern.split_once('.').unwrap_or((pattern, kind.group())) {
            ("*", group) => kind.group() == group || kind.group().ends_with(&pattern[1..]),
            named => named == (kind.kind(), kind.group()),
        })
    }
}

/// How to render the source if it turns out to be a chart.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Chart {
    /// Whether the spec says that the source is a chart.
    pub expected: bool,
    pub release: Option<String>,
    pub values_files: Vec<String>,
    pub values: Map<String, Value>,
    /// Those of `values_files` that may be missing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub optional_files: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub runs_tests: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Remote {
    Url {
        url: String,
        sha256: Option<String>,
    },
    Chart {
        location: ChartLocation,
        version: String,
    },
    Oci {
        reference: String,
    },
    Git {
        url: String,
        reference: String,
    },
    /// A container image, with its registry in its name. It is pinned, and never fetched.
    Image {
        name: String,
        selector: Selector,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ChartLocation {
    Index { repo: String, name: String },
    Registry { repository: String },
}

impl ChartLocation {
    pub fn new(repo: &str, name: &str) -> Self {
        let repo = repo.trim_end_matches('/');
        match repo.strip_prefix("oci://") {
            Some(registry) => Self::Registry { repository: format!("{registry}/{name}") },
            None => Self::Index { repo: repo.into(), name: name.into() },
        }
    }
}

impl Remote {
    /// Its place, with no version. One in a registry starts with `oci://`.
    pub fn address(&self) -> String {
        match self {
            Self::Url { url, .. } | Self::Git { url, .. } => url.clone(),
            Self::Chart { location: ChartLocation::Index { repo, .. }, .. } => repo.clone(),
            Self::Chart { location: ChartLocation::Registry { repository: name }, .. }
            | Self::Oci { reference: name }
            | Self::Image { name, .. } => {
                format!("oci://{name}")
            }
        }
    }

    /// The last part of its name, for people.
    pub fn short_name(&self) -> &str {
        let name = match self {
            Self::Chart { location: ChartLocation::Index { name, .. }, .. } => name,
            Self::Chart { location: ChartLocation::Registry { repository: name }, .. }
            | Self::Oci { reference: name }
            | Self::Image { name, .. } => name,
            Self::Url { url, .. } | Self::Git { url, .. } => url,
        };
        name.trim_end_matches('/').rsplit('/').next().unwrap_or(name).trim_end_matches(".git")
    }

    /// Whether its own order puts the version `one` below `other`. A tag or a branch has no order.
    pub fn is_lower(&self, one: &str, other: &str) -> bool {
        match self {
            Self::Chart { .. } => parse_version(one).zip(parse_version(other)).is_some_and(|(one, other)| one < other),
            Self::Image { selector, .. } => one != other && selector.greatest([one, other]) == Some(other),
            _ => false,
        }
    }

    /// Refuses an address that holds a password or a token, because addresses go into the lock and into logs. Forges
    /// also accept a token as the user name.
    pub fn check_login(&self) -> Result<(), &'static str> {
        let (Self::Url { url, .. }
        | Self::Git { url, .. }
        | Self::Chart { location: ChartLocation::Index { repo: url, .. }, .. }) = self
        else {
            return Ok(());
        };
        let is_token =
            |name: &str| name.len() >= 20 || ["ghp_", "ghs_", "glpat-"].iter().any(|start| name.starts_with(start));
        // Azure DevOps uses the organisation as the user name, and repeats it in the path.
        let has_token = |url: &url::Url| is_token(url.username()) && !url.path().contains(url.username());
        match url::Url::parse(url)
            .is_ok_and(|url| url.password().is_some() || url.scheme().starts_with("http") && has_token(&url))
        {
            true => Err("an address must not hold a password or a token; put it under `credentials` in the config"),
            false => Ok(()),
        }
    }
}

/// This text is the source's key in the lock file, so it must not change between releases.
impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url { url, .. } => write!(f, "url {url}"),
            Self::Chart { location: ChartLocation::Index { repo, name }, version } => {
                write!(f, "chart {repo} {name} {version}")
            }
            Self::Chart { location: ChartLocation::Registry { repository }, version } => {
                write!(f, "chart oci://{repository} {version}")
            }
            Self::Oci { reference } => write!(f, "oci {reference}"),
            Self::Git { url, reference } => write!(f, "git {url} {reference}"),
            Self::Image { name, selector } => write!(f, "image {name} {selector}"),
        }
    }
}

/// Whether the text is a whole SHA-1 or SHA-256 id.
pub fn is_commit_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Source {
    pub fn local(path: String) -> Self {
        Self { path, ..Self::default() }
    }
}

impl SourceKeys {
    fn check_combination(&self) -> Result<(), String> {
        let kinds = [&self.url, &self.chart, &self.oci, &self.git].iter().filter(|key| key.is_some()).count();
        let can_follow = self.git.is_some() || self.oci.is_some() || self.is_remote_chart();
        let is_in_registry =
            self.oci.is_some() || self.repo.iter().chain(&self.chart).any(|it| it.starts_with("oci://"));
        let rules = [
            (kinds > 1, "a source takes only one of `url`, `chart`, `oci` and `git`; start another with `-`"),
            (kinds == 0 && self.path.is_none(), "a source needs one of `path`, `url`, `chart`, `oci` and `git`"),
            (
                self.chart.is_some() && self.path.is_some(),
                "`path` does not go with `chart`; start another source with `-`",
            ),
            (self.sha256.is_some() && self.url.is_none(), "`sha256` goes only with `url`"),
            (self.reference.is_some() && self.git.is_none(), "`ref` goes only with `git`"),
            (self.repo.is_some() && self.chart.is_none(), "`repo` goes only with `chart`"),
            (
                self.version.is_some() && !self.is_remote_chart(),
                "`version` needs a `chart` with a `repo`, or an oci:// one",
            ),
            (self.follow == Some(true) && !can_follow, "`follow` goes only with `git`, `oci` or a remote `chart`"),
            (
                self.exclude
                    .iter()
                    .flatten()
                    .any(|kind| kind.contains('/') || !kind.starts_with(char::is_uppercase) && !kind.starts_with("*.")),
                "`exclude` takes kinds, such as Secret, Kustomization.kustomize.toolkit.fluxcd.io or *.fluxcd.io",
            ),
            (
                self.update == Some(Update::Auto) && (self.follow == Some(true) || !can_follow && self.url.is_none()),
                "`update: auto` moves a pin, so it needs a remote source with no `follow`",
            ),
            (self.decrypt.is_some() && self.git.is_none(), "`decrypt` goes only with `git`"),
            (self.verify.is_some() && !is_in_registry, "`verify` goes only with `oci` or an oci:// `chart`"),
            (
                (self.kustomize.is_some() || self.envsubst == Some(true)) && self.is_chart(),
                "`kustomize` and `envsubst` do not go with a chart; use `values`, or the app's `patches`",
            ),
        ];
        self.kustomize.iter().flat_map(|edits| &edits.patches).try_for_each(Patch::check)?;
        rules.iter().find(|(broken, _)| *broken).map_or(Ok(()), |(_, message)| Err((*message).into()))
    }

    fn is_chart(&self) -> bool {
        let has_values = self.values.is_some() || self.values_files.is_some();
        self.chart.is_some()
            || self.release.is_some()
            || self.test.is_some()
            || has_values && self.may_be_chart.is_none()
    }

    fn is_remote_chart(&self) -> bool {
        self.chart.as_ref().is_some_and(|chart| self.repo.is_some() || chart.starts_with("oci://"))
    }

    fn remote(&self) -> Result<Option<Remote>, String> {
        let is_http = |address: &str| address.starts_with("https://") || address.starts_with("http://");
        if let Some(url) = &self.url {
            let sha256 = self.sha256.as_ref().map(|hex| hex.trim_start_matches("sha256:").to_lowercase());
            if sha256.as_ref().is_some_and(|hex| hex::decode(hex).map_or(true, |bytes| bytes.len() != 32)) {
                return Err("`sha256` must be 64 hexadecimal digits, as sha256sum prints them".into());
            }
            if !is_http(url) {
                return Err(
                    "`url` must start with https:// or http://; for a file in this repository use `path`".into()
                );
            }
            return Ok(Some(Remote::Url { url: url.clone(), sha256 }));
        }
        if let Some(chart) = self.chart.as_ref().filter(|_| self.is_remote_chart()) {
            // A tag cannot hold `+`, so Helm writes `_`.
            let tagged = chart.rsplit_once(':').filter(|(_, tag)| !tag.contains('/') && !chart.contains('@'));
            let (chart, tag) = tagged.map_or((chart.as_str(), None), |(name, tag)| (name, Some(tag.replace('_', "+"))));
            if tag.is_some() && self.version.is_some() && tag != self.version {
                return Err("`chart` has a tag, and `version` says otherwise; keep one of them".into());
            }
            let version = tag.or(self.version.clone()).unwrap_or_else(|| "*".into());
            Range::parse(&version)?;
            let location = match (chart.strip_prefix("oci://"), self.repo.as_deref()) {
                (Some(repository), None) => ChartLocation::Registry { repository: repository.into() },
                (None, Some(repo)) if is_http(repo) || repo.starts_with("oci://") => ChartLocation::new(repo, chart),
                _ => {
                    return Err(
                        "`repo` must be an https://, http:// or oci:// address, and `chart` a name in it".into()
                    );
                }
            };
            return Ok(Some(Remote::Chart { location, version }));
        }
        let oci = self.oci.as_ref().map(|name| Remote::Oci { reference: name.trim_start_matches("oci://").into() });
        let reference = self.reference.clone().unwrap_or_else(|| "HEAD".into());
        Ok(oci.or_else(|| self.git.clone().map(|url| Remote::Git { url, reference })))
    }

    fn into_source(self) -> Result<Source, String> {
        self.check_combination()?;
        let remote = self.remote()?;
        remote.iter().try_for_each(Remote::check_login)?;
        let expected = self.is_chart();
        let values = match self.values.map(|Raw(node)| node.into_json()).transpose().map_err(|fault| fault.message)? {
            Some(Value::Object(values)) => values,
            None => Map::new(),
            Some(_) => return Err("`values` must be a map".into()),
        };
        let path = self.path.or(self.chart.filter(|_| remote.is_none())).unwrap_or_default();
        let mut chart = Chart {
            expected,
            release: self.release,
            values,
            runs_tests: self.test.unwrap_or(false),
            ..Chart::default()
        };
        for file in self.values_files.into_iter().flatten() {
            let (path, is_optional) = match file {
                ValuesFile::Path(path) => (path, false),
                ValuesFile::Keys { path, optional } => (path, optional),
            };
            chart.optional_files.extend(is_optional.then(|| path.clone()));
            chart.values_files.push(path);
        }
        Ok(Source {
            remote,
            path,
            follow: self.follow.unwrap_or(false),
            chart,
            decrypt: self.decrypt.unwrap_or(false),
            verify: self.verify,
            exclude: self.exclude.unwrap_or_default(),
            kustomize: self.kustomize.map(Box::new),
            envsubst: self.envsubst.unwrap_or(false),
            update: self.update.unwrap_or_default(),
        })
    }
}

impl<'de> Deserialize<'de> for Source {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// Checks the keys while the reader is still on this source, so that an error has its line.
        struct Checked;
        impl<'de> de::Visitor<'de> for Checked {
            type Value = Source;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a source such as `path: apps/web`")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Source, A::Error> {
                SourceKeys::deserialize(de::value::MapAccessDeserializer::new(map))?
                    .into_source()
                    .map_err(de::Error::custom)
            }
        }
        deserializer.deserialize_map(Checked)
    }
}

impl JsonSchema for Source {
    fn schema_name() -> Cow<'static, str> {
        "Source".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        SourceKeys::json_schema(generator)
    }
}
