//! Reaching a lab's API server at another address, or from another lab's network.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::{fs, io, thread};

use super::Scenario;

const API_SERVER: &str = "127.0.0.1:6443";

impl Scenario {
    /// This scenario's kubeconfig, with `address` as its server.
    pub fn kubeconfig_at(&self, address: &str) -> PathBuf {
        let direct = fs::read_to_string(self.dir.join("kubeconfig")).unwrap();
        self.write(&format!("../{address}.conf"), direct.replace(API_SERVER, address))
    }

    /// Passes each connection to this scenario's API server, whichever network `listener` was bound on.
    pub fn forward_api(&self, listener: TcpListener) {
        let lab = self.lab().clone();
        thread::spawn(move || {
            lab.enter();
            // This thread outlives the test, and must not keep the lab up.
            drop(lab);
            for client in listener.incoming().map_while(Result::ok) {
                if let Ok(server) = TcpStream::connect(API_SERVER) {
                    pump(client.try_clone().unwrap(), server.try_clone().unwrap());
                    pump(server, client);
                }
            }
        });
    }
}

pub(super) fn pump(mut from: TcpStream, mut to: TcpStream) {
    thread::spawn(move || {
        let _ = to.set_nodelay(true);
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    });
}
