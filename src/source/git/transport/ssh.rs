//! git over SSH: one channel that runs `git-upload-pack` or `git-receive-pack`.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Instant;

use git2::transport::{Service, SmartSubtransport, SmartSubtransportStream};
use ssh2::{Channel, MethodType, Session};
use trueup_core::status::{Problem, one_line};
use url::Url;

use super::context::{Context, decoded, login_refused, program_of};
use super::host_keys::KnownHosts;
use crate::source::http::Http;
use crate::source::network::{CONNECT_DEADLINE, TRANSFER_DEADLINE, parse_address};
use crate::source::{Outcome, fetch_failed, login};

const SILENCE_IN_MILLISECONDS: u32 = 60_000;

pub struct SshTransport(pub Arc<Context>);

struct Conversation {
    context: Arc<Context>,
    channel: Channel,
    started: Instant,
}

impl SmartSubtransport for SshTransport {
    fn action(&self, url: &str, action: Service) -> Result<Box<dyn SmartSubtransportStream>, git2::Error> {
        let channel = open(&self.0.http, url, program_of(action))
            .map_err(|problem| git2::Error::from_str(&self.0.fail(problem).to_string()))?;
        Ok(Box::new(Conversation { context: self.0.clone(), channel, started: Instant::now() }))
    }

    fn close(&self) -> Result<(), git2::Error> {
        Ok(())
    }
}

fn broke(error: impl Into<io::Error>) -> Problem {
    let error = error.into();
    fetch_failed(if error.kind() == io::ErrorKind::TimedOut { "it timed out".into() } else { error.to_string() })
}

/// The command for the server's shell. In `host:path` and `ssh://host/~/path`, the path starts at the user's home.
fn command(program: &str, address: &str, url: &Url) -> Outcome<String> {
    let path = match address.split_once(':').filter(|_| !address.contains("://")) {
        Some((_, path)) => path.into(),
        None => decoded(url.path().strip_prefix('/').filter(|rest| rest.starts_with('~')).unwrap_or(url.path())),
    };
    if path.is_empty() || path.starts_with('-') || path.contains(char::is_control) {
        return Err(fetch_failed("its path does not name a repository"));
    }
    Ok(format!("{program} '{}'", path.replace('\'', r"'\''").replace('!', r"'\!'")))
}

fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut stream = Err(io::Error::other("its name has no address"));
    for address in (host, port).to_socket_addrs()? {
        stream = stream.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_DEADLINE));
    }
    stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream))
}

fn open(http: &Http, address: &str, program: &str) -> Outcome<Channel> {
    let url = parse_address(address).ok_or_else(|| fetch_failed("it is not an SSH address"))?;
    let (host, port) = (url.host_str().unwrap_or_default().trim_matches(['[', ']']), url.port().unwrap_or(22));
    let command = command(program, address, &url)?;
    let file = login::find(&http.config, &url).and_then(|it| it.known_hosts_file.as_deref());
    let known = KnownHosts::read(file, host, port);

    let mut session = Session::new().map_err(broke)?;
    session.set_timeout(SILENCE_IN_MILLISECONDS);
    let mut algorithms = session.supported_algs(MethodType::HostKey).map_err(broke)?;
    algorithms.sort_by_key(|algorithm| known.rank(algorithm));
    session.method_pref(MethodType::HostKey, &algorithms.join(",")).map_err(broke)?;
    session.set_tcp_stream(connect(host, port).map_err(broke)?);
    session.handshake().map_err(broke)?;
    let offered = session.host_key().map(|(key, _)| key).unwrap_or_default();
    known.check(offered, jiff::Timestamp::now()).map_err(fetch_failed)?;
    authenticate(http, &session, &url)?;

    let mut channel = session.channel_session().map_err(broke)?;
    channel.exec(&command).map_err(broke)?;
    Ok(channel)
}

fn authenticate(http: &Http, session: &Session, url: &Url) -> Outcome<()> {
    let user = Some(decoded(url.username())).filter(|name| !name.is_empty()).unwrap_or_else(|| "git".into());
    let takes_keys = session.auth_methods(&user).is_ok_and(|methods| methods.contains("publickey"));
    let by_password = |password: &str| session.userauth_password(&user, password).is_ok();
    let by_file = |file: &std::path::Path| session.userauth_pubkey_file(&user, None, file, None).is_ok();
    let by_agent = || {
        let mut agent = session.agent().ok()?;
        let keys = agent.connect().and_then(|()| agent.list_identities()).and_then(|()| agent.identities()).ok()?;
        keys.iter().find_map(|key| agent.userauth(&user, key).ok())
    };
    let by_usual_files = || {
        let folder = std::env::home_dir().unwrap_or_default().join(".ssh");
        ["id_ed25519", "id_ecdsa", "id_rsa"].map(|name| folder.join(name)).iter().any(|it| it.exists() && by_file(it))
    };
    let is_in = session.authenticated()
        || url.password().is_some_and(|password| by_password(&decoded(password)))
        || match login::find(&http.config, url).and_then(|it| it.ssh_key_file.as_deref()) {
            _ if !takes_keys => login::from_config(http, url)?.is_some_and(|login| by_password(&login.secret)),
            Some(file) => by_file(file),
            None => by_agent().is_some() || by_usual_files(),
        };
    if is_in { Ok(()) } else { Err(login_refused()) }
}

impl Conversation {
    fn receive(&mut self, buffer: &mut [u8]) -> Outcome<usize> {
        if self.started.elapsed() > TRANSFER_DEADLINE {
            return Err(fetch_failed("it timed out"));
        }
        let count = self.channel.read(buffer).map_err(broke)?;
        if count == 0 {
            // A server that has no such repository says so only on standard error.
            let mut said = Vec::new();
            let _ = self.channel.stderr().take(4096).read_to_end(&mut said);
            if !said.is_empty() {
                return Err(fetch_failed(one_line(&String::from_utf8_lossy(&said), 300)));
            }
        }
        Ok(count)
    }
}

impl Read for Conversation {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.receive(buffer).map_err(|problem| self.context.fail(problem))
    }
}

impl Write for Conversation {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.channel.write(bytes)
    }

    /// libssh2's flush would throw away what has been received.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_word_for_the_servers_shell() {
        let command = |address: &str| command("git-upload-pack", address, &parse_address(address).unwrap()).ok();
        for (address, path) in [
            ("git@example.test:ops/fleet.git", "ops/fleet.git"),
            ("example.test:/srv/fleet", "/srv/fleet"),
            ("ssh://git@example.test:2222/ops/my%20fleet", "/ops/my fleet"),
            ("ssh://example.test/~ops/fleet", "~ops/fleet"),
            ("example.test:a'; rm '", r"a'\''; rm '\''"),
        ] {
            assert_eq!(command(address), Some(format!("git-upload-pack '{path}'")));
        }
        assert_eq!(command("example.test:--help"), None);
    }
}
