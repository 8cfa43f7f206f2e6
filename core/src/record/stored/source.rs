use serde::{Deserialize, Serialize};

use crate::{record, spec};

#[derive(Serialize, Deserialize)]
pub struct Pinned {
    remote: Remote,
    pin: Pin,
    followed: bool,
}

impl From<&record::Pinned> for Pinned {
    fn from(pinned: &record::Pinned) -> Self {
        let record::Pinned { remote, pin, followed } = pinned;
        Self { remote: remote.into(), pin: pin.into(), followed: *followed }
    }
}

impl From<Pinned> for record::Pinned {
    fn from(pinned: Pinned) -> Self {
        let Pinned { remote, pin, followed } = pinned;
        Self { remote: remote.into(), pin: pin.into(), followed }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Remote {
    Url { url: String, sha256: Option<String> },
    Chart { location: ChartLocation, version: String },
    Oci { reference: String },
    Git { url: String, reference: String },
    Image { name: String, selector: Selector },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Selector {
    Version(String),
    Match(String),
    Tag(String),
}

impl From<&spec::Remote> for Remote {
    fn from(remote: &spec::Remote) -> Self {
        match remote {
            spec::Remote::Url { url, sha256 } => Self::Url { url: url.clone(), sha256: sha256.clone() },
            spec::Remote::Chart { location, version } => {
                Self::Chart { location: location.into(), version: version.clone() }
            }
            spec::Remote::Oci { reference } => Self::Oci { reference: reference.clone() },
            spec::Remote::Git { url, reference } => Self::Git { url: url.clone(), reference: reference.clone() },
            spec::Remote::Image { name, selector } => {
                let selector = match selector.clone() {
                    spec::Selector::Version(range) => Selector::Version(range),
                    spec::Selector::Match(pattern) => Selector::Match(pattern),
                    spec::Selector::Tag(tag) => Selector::Tag(tag),
                };
                Self::Image { name: name.clone(), selector }
            }
        }
    }
}

impl From<Remote> for spec::Remote {
    fn from(remote: Remote) -> Self {
        match remote {
            Remote::Url { url, sha256 } => Self::Url { url, sha256 },
            Remote::Chart { location, version } => Self::Chart { location: location.into(), version },
            Remote::Oci { reference } => Self::Oci { reference },
            Remote::Git { url, reference } => Self::Git { url, reference },
            Remote::Image { name, selector } => {
                let selector = match selector {
                    Selector::Version(range) => spec::Selector::Version(range),
                    Selector::Match(pattern) => spec::Selector::Match(pattern),
                    Selector::Tag(tag) => spec::Selector::Tag(tag),
                };
                Self::Image { name, selector }
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ChartLocation {
    Index { repo: String, name: String },
    Registry { repository: String },
}

impl From<&spec::ChartLocation> for ChartLocation {
    fn from(location: &spec::ChartLocation) -> Self {
        match location {
            spec::ChartLocation::Index { repo, name } => Self::Index { repo: repo.clone(), name: name.clone() },
            spec::ChartLocation::Registry { repository } => Self::Registry { repository: repository.clone() },
        }
    }
}

impl From<ChartLocation> for spec::ChartLocation {
    fn from(location: ChartLocation) -> Self {
        match location {
            ChartLocation::Index { repo, name } => Self::Index { repo, name },
            ChartLocation::Registry { repository } => Self::Registry { repository },
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    address: String,
    digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    version: Option<String>,
}

impl From<&spec::Pin> for Pin {
    fn from(pin: &spec::Pin) -> Self {
        let spec::Pin { address, digest, version, verified: _ } = pin;
        Self { address: address.clone(), digest: digest.clone(), version: version.clone() }
    }
}

impl From<Pin> for spec::Pin {
    fn from(pin: Pin) -> Self {
        let Pin { address, digest, version } = pin;
        Self::new(address, digest, version)
    }
}
