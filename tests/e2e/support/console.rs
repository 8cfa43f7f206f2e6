//! Replicas with a `login`, behind an address that hands each connection to the next one, as a Service does.

use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::forward::pump;
use super::serving::Serving;
use super::{Scenario, Value, json};

pub const SESSION_KEY: &str = "0123456789abcdef0123456789abcdef";

pub struct Service {
    pub address: String,
    backends: Arc<Mutex<Vec<String>>>,
}

impl Service {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let service = Self { address: listener.local_addr().unwrap().to_string(), backends: Arc::default() };
        let backends = service.backends.clone();
        thread::spawn(move || {
            for (turn, client) in listener.incoming().map_while(Result::ok).enumerate() {
                let backends = backends.lock().unwrap().clone();
                let mut in_turn = backends.iter().cycle().skip(turn).take(backends.len());
                if let Some(server) = in_turn.find_map(|backend| TcpStream::connect(backend).ok()) {
                    pump(client.try_clone().unwrap(), server.try_clone().unwrap());
                    pump(server, client);
                }
            }
        });
        service
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The configuration's `login`. `oidc` names the provider and the client.
    pub fn login(&self, s: &Scenario, oidc: Value, roles: Value) -> Value {
        json!({"url": self.url(), "oidc": oidc, "sessionKeyFile": s.write("../session", SESSION_KEY), "roles": roles})
    }

    /// Starts one more replica.
    pub fn add(&self, s: &Scenario, config: &Value) -> Serving {
        let replica = Serving::start(s, &s.url(), "300ms", &config.to_string());
        self.backends.lock().unwrap().push(replica.page.clone());
        replica
    }
}
