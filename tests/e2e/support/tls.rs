use std::path::PathBuf;

use super::upstream::{await_listening, unused_address};
use super::{Background, Scenario, Server, run};

/// HTTPS in front of a [`Server`], signed by a new authority. All such authorities have the same name.
pub struct Tls {
    /// Such as `https://127.0.0.1:40123`.
    pub url: String,
    pub authority: PathBuf,
    _relay: Background,
}

impl Tls {
    pub fn start(s: &Scenario, server: &Server) -> Self {
        let address = unused_address();
        let (host, port) = address.split_once(':').unwrap();
        let folder = s.dir.join(format!("tls-{port}"));
        std::fs::create_dir(&folder).unwrap();
        let command = |program: &str, words: String| {
            let mut command = s.program(program);
            command.current_dir(&folder).args(words.split_whitespace());
            command
        };
        let authority = "-subj /CN=authority -keyout ca.key -out ca.crt";
        let leaf = "-subj /CN=server -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
                    -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
        for flags in [authority, leaf] {
            let request = format!("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 {flags}");
            run(&mut command("openssl", request)).ok();
        }
        let options = "fork,backlog=128,verify=0,cert=tls.crt,key=tls.key";
        let ends = format!("OPENSSL-LISTEN:{port},bind={host},{options} TCP:{}", server.host);
        let relay = s.background(&mut command("socat", ends));
        await_listening(&address, &relay);
        Self { url: format!("https://{address}"), authority: folder.join("ca.crt"), _relay: relay }
    }
}
