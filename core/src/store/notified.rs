//! Keeps what receivers have been told of a cluster, for the next holder of the Lease.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::secret::{FORMAT_KEY, Secrets, field, new_field};
use crate::api::{Api, ApiError, Call, OrMissing};
use crate::manifest::Json;
use crate::record::{compress, decompress};

const NAME: &str = "notified";

pub struct NotifiedSecret(Secrets);

impl NotifiedSecret {
    pub fn new(namespace: &str) -> Self {
        Self(Secrets { namespace: namespace.into(), writer: String::new() })
    }

    /// None if it is missing, damaged or of a later format. That costs only a repeated message.
    pub async fn load<T: DeserializeOwned>(&self, api: &dyn Api) -> Result<Option<T>, ApiError> {
        let secret = api.json(Call::get(self.0.path(NAME))).await.or_missing()?;
        let open = |secret: Value| serde_json::from_str(&decompress(&field(&secret, NAME)?).ok()?).ok();
        Ok(secret.filter(|secret| secret.annotation(FORMAT_KEY) == "1").and_then(open))
    }

    pub async fn save(&self, api: &dyn Api, notified: &impl Serialize) -> Result<(), ApiError> {
        let data = Map::from_iter([new_field(NAME, &compress(&serde_json::to_vec(notified)?))]);
        let secret = self.0.make(NAME, NAME, data);
        if api.send(Call::put(self.0.path(NAME), &secret).metadata_only()).await.or_missing()?.is_none() {
            api.send(Call::post(self.0.collection(), &secret).metadata_only()).await?;
        }
        Ok(())
    }
}
