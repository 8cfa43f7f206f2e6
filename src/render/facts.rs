use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::sync::Arc;

use serde_json::Value;
use trueup_core::api::Reservation;
use trueup_core::manifest::{Digest, GroupKind, ObjectId};
use trueup_core::record::{Manifests, Packed};
use trueup_core::spec::Expected;

/// What a render may know of the cluster.
#[derive(Clone, Default)]
pub struct Facts {
    pub version: String,
    /// GROUP/VERSION and GROUP/VERSION/Kind.
    pub apis: BTreeSet<String>,
    pub cluster_scoped: HashSet<GroupKind>,
    /// Access to the cluster, or None when rendering offline.
    pub live: Option<Arc<dyn Live>>,
}

/// What helm needs to reach the cluster as trueup does.
pub struct HelmAccess {
    pub flags: Vec<OsString>,
    /// The text of a kubeconfig to use in place of the real one.
    pub kubeconfig: Option<String>,
    /// A credential plugin may read any variable of the environment.
    pub runs_plugin: bool,
}

pub trait Live: Send + Sync {
    /// `account` is the app's, if it has one.
    fn helm_access(&self, account: Option<&str>) -> HelmAccess;
    /// The `release` field of each deployed Helm release of this name that is stored in `namespace`, or in any.
    fn helm_releases(&self, namespace: Option<&str>, name: &str, account: Option<&str>) -> Result<Vec<String>, String>;
    /// `namespace` is for an object that names none.
    fn may_read(&self, expected: &Expected, namespace: &str, account: &str) -> Result<bool, String>;
    /// As `Api::reserve`.
    fn reserve(&self, bytes: usize) -> Reservation;
    /// None if they are lost.
    fn manifests(&self, packed: &Packed) -> Result<Option<Manifests>, String>;
    /// The live object, if `account` may read it and this installation has not applied it.
    fn foreign(&self, id: &ObjectId, account: Option<&str>) -> Result<Option<Value>, String>;
    /// The live object, if this installation applied it and `account` may read it.
    fn applied(&self, id: &ObjectId, account: Option<&str>) -> Result<Option<Value>, String>;
}

impl Facts {
    pub const ASSUMED_VERSION: &str = "1.34";

    pub fn offline(version: &str) -> Self {
        Self { version: version.into(), ..Self::default() }
    }

    /// The digest of the version and of the APIs in `groups`. None means every group.
    pub fn digest(&self, groups: Option<&BTreeSet<String>>) -> Digest {
        let matters =
            |api: &&String| groups.is_none_or(|groups| groups.contains(api.split('/').next().unwrap_or_default()));
        Digest::of(&(&self.version, self.apis.iter().filter(matters).collect::<Vec<_>>()))
    }
}
