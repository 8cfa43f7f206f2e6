//! The requests that tests make most often. They skip kubectl, whose start takes a tenth of a second of CPU.

use std::fs;
use std::time::Duration;

use reqwest::{Certificate, Client, Identity, Method, StatusCode};

use super::{Lab, Value};

/// The path of a common namespaced kind, by its name for kubectl.
fn collection(kind: &str, namespace: &str) -> Option<String> {
    let group = match kind {
        "configmap" | "pod" | "secret" | "service" => "api/v1",
        "daemonset" | "deployment" | "statefulset" => "apis/apps/v1",
        "job" => "apis/batch/v1",
        "lease" => "apis/coordination.k8s.io/v1",
        _ => return None,
    };
    Some(format!("{group}/namespaces/{namespace}/{kind}s"))
}

/// The path of `KIND/NAME` or `KIND/NAME -n NAMESPACE`, if the kind is a common one.
pub fn object_path(what: &str, default_namespace: &str) -> Option<String> {
    let (object, namespace) = match what.split_whitespace().collect::<Vec<_>>()[..] {
        [object] => (object, default_namespace),
        [object, "-n", namespace] => (object, namespace),
        _ => return None,
    };
    let (kind, name) = object.split_once('/')?;
    Some(format!("{}/{name}", collection(kind, namespace)?))
}

impl Lab {
    /// The object at `path`, or null if there is none.
    #[track_caller]
    pub(super) fn read(&self, path: &str) -> Value {
        match self.send(Method::GET, path) {
            Ok((StatusCode::OK, body)) => serde_json::from_str(&body).unwrap(),
            Ok((StatusCode::NOT_FOUND, _)) => Value::Null,
            failure => panic!("cannot read {path}: {failure:?}"),
        }
    }

    /// Does not wait, and ignores errors, as a test may have broken its cluster.
    pub(super) fn delete_workloads(&self, namespace: &str) {
        for kind in ["deployment", "statefulset", "daemonset", "job", "pod"] {
            let path = format!("{}?propagationPolicy=Background", collection(kind, namespace).unwrap());
            if self.send(Method::DELETE, &path).is_err() {
                return;
            }
        }
    }

    fn send(&self, method: Method, path: &str) -> reqwest::Result<(StatusCode, String)> {
        #[expect(deprecated, reason = "ring is the only provider that the program links")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let file = |name: &str| fs::read(self.dir.join(name)).unwrap();
        let client = Client::builder()
            .tls_backend_rustls()
            .tls_certs_only([Certificate::from_pem(&file("ca.crt"))?])
            .identity(Identity::from_pem(&[file("admin.crt"), file("admin.key")].concat())?)
            .no_proxy()
            .timeout(Duration::from_secs(60))
            .build()?;
        let exchange = async {
            let response = client.request(method, format!("https://127.0.0.1:6443/{path}")).send().await?;
            Ok((response.status(), response.text().await?))
        };
        // The caller's thread may be on another lab's network.
        let on_own_network = || {
            self.enter();
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(exchange)
        };
        std::thread::scope(|scope| scope.spawn(on_own_network).join().unwrap())
    }
}
