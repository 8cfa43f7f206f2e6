//! One Lease in the state namespace admits one writer.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use trueup_core::api::{Api, ApiError, Call, OrMissing};
use trueup_core::manifest::{Digest, Json, set_pointer};

use super::connection::Connection;
use crate::source::cache_folder;

const DURATION: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(5);
/// Writes stop this long after the last renewal began, well before anyone else may take over.
const TRUSTED_FOR: Duration = Duration::from_secs(12);
/// A Lease this old is taken at once, since no two clocks differ by so much.
const ANCIENT: Duration = Duration::from_secs(600);

/// A process that wants the Lease.
pub struct Contender {
    api: Arc<Connection>,
    namespace: String,
    pub name: String,
    /// The holder's last renewal, and when this process first saw it.
    seen: Option<(String, Instant)>,
    has_seen_renewal: bool,
    /// Who held the Lease when it was last there.
    holder: String,
}

pub enum Attempt<T> {
    Won(Lease, T),
    /// By no one, if the Lease was free but not wanted.
    Held {
        by: String,
        is_alive: bool,
    },
}

pub struct Lease {
    stop: oneshot::Sender<()>,
    keeper: JoinHandle<String>,
}

/// A holder keeps this file locked, so that a process beside it can tell at once that it has died.
fn holder_lock_file(holder: &str) -> PathBuf {
    cache_folder().join("holders").join(Digest::of(&holder).to_string())
}

fn micro_time() -> String {
    Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6fZ").to_string()
}

fn collection(namespace: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
}

fn path(namespace: &str) -> String {
    format!("{}/trueup", collection(namespace))
}

/// Makes the Lease, and the state namespace if that is missing too.
async fn create(api: &Connection, namespace: &str, spec: &Value) -> Result<Value, ApiError> {
    let lease =
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "trueup"}, "spec": spec});
    let call = Call::post(collection(namespace), &lease).for_lease().within(DURATION);
    if let Some(created) = api.json(call.clone()).await.or_missing()? {
        return Ok(created);
    }
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
    match api.send(Call::post("/api/v1/namespaces", &namespace).for_lease()).await {
        Err(error) if error.code != 409 => Err(error),
        _ => api.json(call).await,
    }
}

impl Contender {
    /// `command` is what others are told holds the Lease.
    pub fn new(api: Arc<Connection>, namespace: &str, command: &str) -> Self {
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| "localhost".into());
        let name = format!("{command}@{}/{}/{:08x}", host.trim(), std::process::id(), fastrand::u32(..));
        Self { api, namespace: namespace.into(), name, seen: None, has_seen_renewal: false, holder: String::new() }
    }

    /// Whether the holder lives, if that is known yet.
    fn is_alive(&mut self, lease: &Value) -> Option<bool> {
        let (holder, renewed) = (lease.text("/spec/holderIdentity"), lease.text("/spec/renewTime"));
        let is_ancient = renewed.parse().is_ok_and(|at| trueup_core::health::later(at, ANCIENT) < Timestamp::now());
        let lock = File::open(holder_lock_file(holder)).ok().map(|file| file.try_lock_shared().is_err());
        if holder.is_empty()
            || holder == self.name
            || lock == Some(false)
            || is_ancient && self.seen.is_none() && lock.is_none()
        {
            return Some(false);
        }
        match &self.seen {
            Some((before, since)) if before == renewed && since.elapsed() > DURATION => return Some(false),
            Some((before, _)) if before == renewed => {}
            earlier => (self.has_seen_renewal, self.seen) = (earlier.is_some(), Some((renewed.into(), Instant::now()))),
        }
        (self.has_seen_renewal || lock == Some(true)).then_some(true)
    }

    /// Stands in for a deleted Lease. Its holder alone can write the records again, so it gets time to do that.
    async fn placeholder(&self) -> Value {
        let mut renewed = String::new();
        if !self.holder.is_empty() {
            let namespace = self.api.json(Call::get(format!("/api/v1/namespaces/{}", self.namespace))).await;
            // Nothing can be made in a namespace that is being deleted, so that time does not count.
            if namespace.is_ok_and(|namespace| namespace.has("/metadata/deletionTimestamp")) {
                renewed = micro_time();
            }
        }
        json!({"spec": {"holderIdentity": self.holder, "renewTime": renewed}})
    }

    /// `reserve` is asked, once the Lease is found free, whether it is still wanted.
    pub async fn attempt<T>(&mut self, reserve: impl FnOnce() -> Option<T>) -> Result<Attempt<T>, ApiError> {
        let mut lease = match self.api.json(Call::get(path(&self.namespace))).await.or_missing()? {
            Some(found) => found,
            None => self.placeholder().await,
        };
        self.holder = lease.text("/spec/holderIdentity").into();
        match self.is_alive(&lease) {
            Some(false) => {}
            is_alive => return Ok(Attempt::Held { by: self.holder.clone(), is_alive: is_alive.is_some() }),
        }
        let Some(reserved) = reserve() else { return Ok(Attempt::Held { by: String::new(), is_alive: false }) };
        let (began, now, lock) = (Instant::now(), micro_time(), self.lock_holder_file());
        lease["spec"] = json!({"holderIdentity": self.name, "leaseDurationSeconds": DURATION.as_secs(), "acquireTime": now, "renewTime": now});
        let written = match lease.has("/metadata") {
            true => self.api.json(Call::put(path(&self.namespace), &lease).for_lease().within(DURATION)).await,
            false => create(&self.api, &self.namespace, &lease["spec"]).await,
        };
        match written {
            Ok(lease) => {
                let _ = fs::remove_file(holder_lock_file(&self.holder));
                self.api.fence.open_until(began + TRUSTED_FOR);
                let (stop, stopped) = oneshot::channel();
                Ok(Attempt::Won(
                    Lease {
                        stop,
                        keeper: tokio::spawn(keep(self.api.clone(), self.namespace.clone(), lease, lock, stopped)),
                    },
                    reserved,
                ))
            }
            Err(error) if error.code == 409 => Ok(Attempt::Held { by: "another process".into(), is_alive: false }),
            Err(error) => Err(error),
        }
    }

    fn lock_holder_file(&self) -> Option<tempfile::NamedTempFile> {
        let path = holder_lock_file(&self.name);
        fs::create_dir_all(path.parent()?).ok()?;
        let file = File::create(&path).ok().filter(|file| file.try_lock().is_ok())?;
        Some(tempfile::NamedTempFile::from_parts(file, tempfile::TempPath::try_from_path(path).ok()?))
    }
}

/// Renews until told to stop, and then releases. Gives the reason if the Lease is lost instead.
/// An outage only fences writes: if the Lease is still ours afterwards, no one else has written.
async fn keep(
    api: Arc<Connection>,
    namespace: String,
    mut lease: Value,
    _lock: Option<tempfile::NamedTempFile>,
    mut stopped: oneshot::Receiver<()>,
) -> String {
    let (name, mut pause) = (lease.text("/spec/holderIdentity").to_owned(), RENEW_EVERY);
    let path = path(&namespace);
    let why = loop {
        let is_stopping = tokio::time::timeout(pause, &mut stopped).await.is_ok();
        if is_stopping {
            api.fence.close();
            set_pointer(&mut lease, "/spec/holderIdentity", "".into());
            let _ = api.send(Call::put(&path, &lease).for_lease()).await;
            return "it was released".into();
        }
        let began = Instant::now();
        set_pointer(&mut lease, "/spec/renewTime", micro_time().into());
        pause = Duration::from_millis(500);
        match api.json(Call::put(&path, &lease).for_lease()).await {
            Ok(renewed) => {
                (lease, pause) = (renewed, RENEW_EVERY);
                api.fence.open_until(began + TRUSTED_FOR);
            }
            // Someone has changed or deleted it, or the cluster has been restored from a backup.
            Err(error) if matches!(error.code, 403 | 404 | 409) => {
                api.fence.close();
                let found = match api.json(Call::get(&path).for_lease()).await.or_missing() {
                    Ok(Some(found)) => Ok(found),
                    Ok(None) => create(&api, &namespace, &lease["spec"]).await,
                    Err(error) => Err(error),
                };
                match found {
                    Ok(found) if found.text("/spec/holderIdentity") == name => lease = found,
                    Ok(found) => break format!("it passed to `{}`", found.text("/spec/holderIdentity")),
                    Err(error) => tracing::debug!("the Lease was not made again: {error}"),
                }
            }
            Err(error) => tracing::debug!("the Lease was not renewed: {error}"),
        }
    };
    api.fence.close();
    why
}

impl Lease {
    /// Ends, with the reason, if the Lease is lost.
    pub async fn lost(&mut self) -> String {
        format!("the Lease was lost: {}", (&mut self.keeper).await.unwrap_or_else(|error| error.to_string()))
    }

    pub async fn release(self) {
        if self.stop.send(()).is_ok() {
            let _ = self.keeper.await;
        }
    }
}
