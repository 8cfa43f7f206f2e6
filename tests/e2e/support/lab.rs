use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock};

use super::run;

const KUBELAB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/hack/kubelab");

/// The suite is short of CPU and not of memory, so Go programs collect their garbage less often.
pub const LAZY_GC: (&str, &str) = ("GOGC", "300");

/// A real cluster from `hack/kubelab`.
pub struct Lab {
    pub dir: PathBuf,
    network: File,
    /// Takes the cluster down when its input closes, so that even a killed test leaves nothing.
    reaper: Child,
}

impl Lab {
    pub fn shared() -> Arc<Lab> {
        static SHARED: LazyLock<Arc<Lab>> = LazyLock::new(|| Lab::start(&[]));
        SHARED.clone()
    }

    /// `flags` go to `kubelab up`.
    pub fn start(flags: &[&str]) -> Arc<Lab> {
        let parent = tempfile::Builder::new().prefix("trueup-lab").tempdir().unwrap().keep();
        let dir = parent.join("lab");
        let reaper = Command::new("sh")
            .args(["-c", r#"trap '' INT TERM; cat; "$0" down "$1/lab"; rm -rf "$1""#, KUBELAB])
            .arg(&parent)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        run(Command::new(KUBELAB).envs([LAZY_GC]).arg("up").arg(&dir).args(flags)).ok();
        let pid = std::fs::read_to_string(dir.join("pid")).unwrap();
        let network = File::open(format!("/proc/{}/ns/net", pid.trim())).unwrap();
        Arc::new(Lab { dir, network, reaper })
    }

    /// Moves this thread onto the lab's network. Threads and processes that it starts follow it.
    pub fn enter(&self) {
        // SAFETY: the descriptor is open, and only the calling thread is affected.
        assert_eq!(unsafe { libc::setns(self.network.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
    }

    /// Runs `kubelab COMMAND DIR ARGS...`.
    pub fn control(&self, command: &str, args: &[&str]) {
        run(Command::new(KUBELAB).arg(command).arg(&self.dir).args(args)).ok();
    }

    /// Writes a cluster-admin kubeconfig whose requests the audit log marks with `group`.
    pub fn issue_kubeconfig(&self, group: &str, into: &Path) -> PathBuf {
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
                       -keyout tool.key -out tool.crt -addext basicConstraints=CA:FALSE";
        run(Command::new("openssl")
            .current_dir(into)
            .args(request.split_whitespace())
            .args(["-subj", &format!("/O=system:masters/O={group}/CN=tool")])
            .args(["-CA".as_ref(), self.dir.join("ca.crt").as_os_str()])
            .args(["-CAkey".as_ref(), self.dir.join("ca.key").as_os_str()]))
        .ok();
        let template = std::fs::read_to_string(self.dir.join("tool.conf")).unwrap();
        let own = template.replace(&format!("{}/tool.", self.dir.display()), &format!("{}/tool.", into.display()));
        let path = into.join("kubeconfig");
        std::fs::write(&path, own).unwrap();
        path
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        drop(self.reaper.stdin.take());
        let _ = self.reaper.wait();
    }
}
