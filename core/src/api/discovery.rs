//! What the server serves, in three requests.

use serde::Deserialize;

use super::call::Call;
use super::catalog::{Catalog, Served};
use super::client::Api;
use super::error::ApiError;
use crate::manifest::{GroupKind, Json};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

#[derive(Deserialize)]
struct Groups {
    items: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Named,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    freshness: String,
    resources: Vec<Resource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Resource {
    resource: String,
    response_kind: Option<Named>,
    scope: String,
    verbs: Option<Vec<String>>,
}

pub async fn discover(api: &dyn Api) -> Result<Catalog, ApiError> {
    let groups = |path: &'static str| async move {
        let reply = api.send(Call::get(path).accepting(AGGREGATED)).await.map_err(|error| match error.code {
            406 => ApiError {
                message: "the cluster has no aggregated discovery; trueup needs Kubernetes 1.27 or later".into(),
                ..error
            },
            _ => error,
        })?;
        Ok::<Groups, ApiError>(serde_json::from_slice(&reply.body)?)
    };
    let (version, core, others) =
        futures::future::try_join3(api.json(Call::get("/version")), groups("/api"), groups("/apis")).await?;
    let mut catalog = Catalog { version: version.text("/gitVersion").into(), ..Catalog::default() };
    for Group { metadata, versions } in core.items.into_iter().chain(others.items) {
        for Version { version, freshness, resources } in versions {
            if freshness == "Stale" {
                catalog.stale.insert(metadata.name.clone());
            }
            for Resource { resource, response_kind, scope, verbs } in resources {
                let Some(Named { kind, .. }) = response_kind.filter(|named| !named.kind.is_empty()) else { continue };
                let is_stored = ["list", "delete"].iter().all(|verb| verbs.iter().flatten().any(|known| known == verb));
                let new = || Served {
                    plural: resource,
                    is_namespaced: scope == "Namespaced",
                    versions: Vec::new(),
                    is_stored,
                };
                catalog
                    .kinds
                    .entry(GroupKind::new(&metadata.name, &kind))
                    .or_insert_with(new)
                    .versions
                    .push(version.clone());
            }
        }
    }
    Ok(catalog)
}
