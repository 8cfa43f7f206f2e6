//! Reads stored records as plain JSON, whose fields no release may change.

use std::collections::BTreeMap;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::api_server::{Key, text};
use crate::story::Site;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub settings: Settings,
    pub current: Option<Content>,
    next: Option<Content>,
    pub rollback: Option<Rollback>,
    pub history: Vec<Past>,
    pub superseded: Vec<Content>,
    pub has_left_git: bool,
    pub is_suspended: bool,
    pub waiting: Option<Waiting>,
    is_proven: bool,
    wave: Option<i32>,
    released: Option<IgnoredAny>,
    hook_run: Option<IgnoredAny>,
    inventory: BTreeMap<String, Item>,
    pub controls: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub prune: Option<bool>,
    pub recreate: Vec<String>,
    pub gates: Value,
    #[serde(rename = "onFailure")]
    on_failure: Option<String>,
}

#[derive(Deserialize)]
pub struct Waiting {
    pub digest: Value,
    /// None for a removal.
    pub content: Option<Content>,
}

#[derive(Deserialize)]
pub struct Content {
    pub digest: String,
}

#[derive(Deserialize)]
pub struct Rollback {
    pub from: Content,
    pub to: Content,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Item {
    pub uid: Option<String>,
    pub outcome: Option<IgnoredAny>,
}

/// A record, a chunk or a request.
pub fn is_record(site: Site, key: &Key) -> bool {
    key.kind == "Secret" && key.namespace == site.namespace()
}

#[derive(Deserialize)]
pub struct Past {
    pub content: Content,
}

impl Record {
    /// The app whose record has this name.
    pub fn app_of(key: &Key) -> Option<&str> {
        key.name.strip_prefix("app.")
    }

    /// None if it is damaged.
    pub fn read(secret: &Value) -> Option<Self> {
        #[derive(Deserialize)]
        struct Envelope {
            record: Record,
        }
        let (packed, mut json) = (BASE64_STANDARD.decode(text(&secret["data"]["record"])).ok()?, Vec::new());
        flate2::bufread::GzDecoder::new(&packed[..]).read_to_end(&mut json).ok()?;
        Some(serde_json::from_slice::<Envelope>(&json).expect("the record has an unknown shape").record)
    }

    pub fn item(&self, key: &Key) -> Option<&Item> {
        self.inventory.get(&format!("{}/{}/{}", key.kind, key.namespace, key.name))
    }

    pub fn has_outcome(&self, key: &Key, uid: &str) -> bool {
        self.item(key).is_some_and(|item| item.outcome.is_some() && item.uid.as_deref() == Some(uid))
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.inventory.keys().map(|id| {
            let parts: Vec<&str> = id.splitn(3, '/').collect();
            Key::new(parts[0], parts[1], parts[2])
        })
    }

    /// The digest of the live content, if that has been Healthy.
    pub fn proven(&self) -> Option<&String> {
        self.current.as_ref().filter(|_| self.is_proven).map(|content| &content.digest)
    }

    /// The content with this digest is live, and all of its hooks have run.
    pub fn is_released(&self, digest: &str) -> bool {
        self.proven().is_some_and(|it| it == digest) && self.released.is_some() && self.hook_run.is_none()
    }

    /// The newest content that git asked for, of those that have begun. None once the app's removal has.
    pub fn begun(&self) -> Option<&String> {
        let newest = self.rollback.as_ref().map(|it| &it.from).or(self.next.as_ref()).or(self.current.as_ref());
        newest.filter(|_| !self.has_left_git).map(|content| &content.digest)
    }

    /// The content that an automatic rollback would restore.
    pub fn fallback(&self) -> Option<&Content> {
        let may_roll_back = !self.is_proven && self.settings.on_failure.as_deref() == Some("rollback");
        let mut past = self.history.iter().map(|past| &past.content).filter(|_| may_roll_back);
        past.find(|it| self.current.as_ref().is_some_and(|current| current.digest != it.digest))
    }

    /// The earlier contents to which the objects of unopened waves are repaired.
    pub fn before_waves(&self) -> impl Iterator<Item = &Content> {
        self.superseded.iter().chain(self.history.iter().map(|past| &past.content)).filter(|_| self.wave.is_some())
    }

    /// What is live, or on its way.
    pub fn contents(&self) -> impl Iterator<Item = &Content> {
        self.current.iter().chain(&self.next).chain(self.rollback.as_ref().map(|rollback| &rollback.to))
    }
}
