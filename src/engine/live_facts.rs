//! What a render may ask of the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use trueup_core::api::{Api, Call, Catalog, RequestClass, Reservation};
use trueup_core::manifest::fields::is_managed_by;
use trueup_core::manifest::{Digest, Json, ObjectId};
use trueup_core::reconcile::Reconciler;
use trueup_core::record::{Manifests, Packed};
use trueup_core::spec::{AppName, Expected};
use trueup_core::store::{Store, StoreError};

use crate::cluster::Connection;
use crate::render::{Facts, HelmAccess, Live};
use crate::repository::Variables;

struct LiveFacts {
    api: Arc<Connection>,
    store: Arc<Store>,
    /// The app under which each set of manifests is stored.
    owners: BTreeMap<Digest, AppName>,
    catalog: Arc<Catalog>,
    manager: String,
    runtime: Handle,
}

pub fn facts(
    api: &Arc<Connection>,
    reconciler: &Reconciler,
    catalog: &Arc<Catalog>,
    owners: BTreeMap<Digest, AppName>,
) -> Facts {
    let (store, manager) = (reconciler.store().clone(), reconciler.world().identity.manager.clone());
    let live =
        LiveFacts { api: api.clone(), store, catalog: catalog.clone(), manager, owners, runtime: Handle::current() };
    let cluster_scoped = catalog.kinds.keys().filter(|kind| catalog.is_cluster_scoped(kind)).cloned().collect();
    Facts { version: catalog.version.clone(), apis: catalog.apis(), cluster_scoped, live: Some(Arc::new(live)) }
}

impl Live for LiveFacts {
    fn helm_access(&self, account: Option<&str>) -> HelmAccess {
        self.api.target.helm_access(account)
    }

    fn reserve(&self, bytes: usize) -> Reservation {
        self.runtime.block_on(self.api.reserve(bytes, RequestClass::Read))
    }

    fn helm_releases(&self, namespace: Option<&str>, name: &str, account: Option<&str>) -> Result<Vec<String>, String> {
        let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        let call = Call::get(format!("/api/v1{scope}/secrets"))
            .with("labelSelector", format!("owner=helm,status=deployed,name={name}"))
            .acting_as(account);
        match self.runtime.block_on(self.api.list(call)) {
            Ok(releases) => Ok(releases.iter().map(|it| it.text("/data/release").to_owned()).collect()),
            Err(error) if error.is_transient() => Err(error.to_string()),
            Err(_) => Ok(Vec::new()),
        }
    }

    fn may_read(&self, expected: &Expected, namespace: &str, account: &str) -> Result<bool, String> {
        let unserved = || format!("`expect` names the kind {}, which the cluster does not serve", expected.kind);
        let id = self.catalog.expected_id(expected, namespace).ok_or_else(unserved)?;
        let path = self.catalog.path(&id, "").map_err(|error| error.to_string())?;
        match self.runtime.block_on(self.api.json(Call::get(path).acting_as(Some(account)))) {
            Err(error) if error.is_transient() => Err(error.to_string()),
            read => Ok(read.err().is_none_or(|error| error.code == 404)),
        }
    }

    fn manifests(&self, packed: &Packed) -> Result<Option<Manifests>, String> {
        let app = self.owners.get(&packed.digest).cloned().unwrap_or_default();
        match self.runtime.block_on(self.store.manifests(&*self.api, &app, packed)) {
            Err(StoreError::LostManifests(_)) => Ok(None),
            read => read.map(Some).map_err(|error| error.to_string()),
        }
    }

    fn foreign(&self, id: &ObjectId, account: Option<&str>) -> Result<Option<Value>, String> {
        let is_foreign = |object: &Value| !is_managed_by(object, &self.manager);
        let own = self.read(id, account)?;
        if own.is_some() || account.is_none() {
            return Ok(own.filter(is_foreign));
        }
        // The account may get its rights only later. Until then, the app learns who manages the object and no more.
        let marks = |it: Value| json!({"apiVersion": it["apiVersion"], "kind": it["kind"], "metadata": it["metadata"]});
        Ok(self.read(id, None)?.filter(is_foreign).map(marks))
    }

    fn applied(&self, id: &ObjectId, account: Option<&str>) -> Result<Option<Value>, String> {
        Ok(self.read(id, account)?.filter(|object| is_managed_by(object, &self.manager)))
    }
}

impl LiveFacts {
    fn read(&self, id: &ObjectId, account: Option<&str>) -> Result<Option<Value>, String> {
        let read = async { self.api.json(Call::get(self.catalog.path(id, "")?).acting_as(account)).await };
        match self.runtime.block_on(read) {
            Err(error) if error.is_transient() => Err(error.to_string()),
            read => Ok(read.ok()),
        }
    }
}

/// What `varsFrom` gives in this cluster. Reading one blocks.
pub fn variables(api: Arc<Connection>, catalog: Arc<Catalog>) -> Variables {
    let runtime = Handle::current();
    Variables::live(move |id| {
        let object = runtime.block_on(async { api.json(Call::get(catalog.path(id, "")?)).await });
        let object = object.map_err(|error| format!("{} cannot be read: {error}", id.spoken()))?;
        let text = |value: &str| match id.is("Secret") {
            true => String::from_utf8(BASE64_STANDARD.decode(value).ok()?).ok(),
            false => Some(value.to_owned()),
        };
        Ok(object.members("/data").filter_map(|(key, value)| Some((key.clone(), text(value.as_str()?)?))).collect())
    })
}
