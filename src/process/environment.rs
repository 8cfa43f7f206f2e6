//! A program that reads other people's files gets none of the secrets in trueup's environment.

use tokio::process::Command;

/// What a program needs to reach a server as trueup would.
pub const NETWORK_VARIABLES: &[&str] = &["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_"];

pub fn command_with_cleared_environment(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear();
    command.envs(["PATH", "HOME", "TMPDIR"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command
}

/// Passes on the variables whose names start with one of `prefixes`, in either case.
pub fn inherit(command: &mut Command, prefixes: &[&str]) {
    let is_wanted = |name: &str| prefixes.iter().any(|prefix| name.to_uppercase().starts_with(prefix));
    command.envs(std::env::vars_os().filter(|(name, _)| is_wanted(&name.to_string_lossy())));
}
