//! The command line. Help, the man pages and completions all come from this.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use trueup_core::api::DEFAULT_NAMESPACE;
use trueup_core::spec::{AppName, Span, is_dns_label};

/// Makes Kubernetes clusters match a git repository, and tells the truth about the result.
#[derive(Parser)]
#[command(name = "trueup", version, max_term_width = 110)]
#[command(
    after_help = "Exit status: 0 all is well; 1 an app is not Healthy, or there is a difference or a fault; 2 trueup could not do its job."
)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Options for every command")]
pub struct Global {
    /// The cluster's file in clusters/, and its entry in the configuration
    #[arg(long, global = true, value_name = "NAME")]
    pub cluster: Option<String>,
    /// The kubeconfig to use [default: as for kubectl]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// Where trueup keeps its records
    #[arg(long, global = true, value_name = "NAME", env = "TRUEUP_STATE_NAMESPACE", default_value = DEFAULT_NAMESPACE, value_parser = namespace)]
    pub state_namespace: String,
    /// The repository, credentials and clusters
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The result's format; markdown is for diff, and mermaid for graph
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    /// The format of progress on standard error; TRUEUP_LOG=debug says more
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    #[value(alias = "yaml")]
    Text,
    Json,
    Markdown,
    Mermaid,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args, Clone, Default)]
pub struct Repo {
    /// A git address, or a folder with its files as they are [default: .]
    #[arg(value_name = "REPO")]
    pub address: Option<String>,
    /// A branch, tag or commit [default: the remote's HEAD]
    #[arg(long = "ref", value_name = "REF")]
    pub reference: Option<String>,
    /// The subfolder that is the repository's root
    #[arg(long, value_name = "DIR")]
    pub path: Option<String>,
}

#[derive(Args, Default)]
pub struct Apps {
    /// Only this app; may be repeated
    #[arg(long = "app", value_name = "NAME")]
    pub names: Vec<String>,
}

/// Stand-ins for what only a cluster knows.
#[derive(Args, Default)]
pub struct Offline {
    /// A YAML map that stands in for varsFrom
    #[arg(long, value_name = "FILE")]
    pub var_file: Option<PathBuf>,
    /// The Kubernetes version that charts are rendered for
    #[arg(long, value_name = "VERSION")]
    pub kube_version: Option<String>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Which {
    /// The app
    pub app: Option<AppName>,
    /// The whole cluster
    #[arg(long)]
    all: bool,
}

#[derive(Args)]
pub struct Why {
    /// Recorded with your name and the time
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

#[derive(Args)]
pub struct Pausing {
    #[command(flatten)]
    pub which: Which,
    /// End by itself after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = length)]
    pub span: Option<Span>,
    #[command(flatten)]
    pub why: Why,
}

#[derive(Args)]
pub struct Unpausing {
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    pub why: Why,
}

#[derive(Args)]
pub struct NewApp {
    /// The app's name
    pub name: String,
    /// A URL, a chart's name (with --repo), an oci:// chart, or a git address
    pub source: String,
    /// The chart repository's address
    #[arg(long, value_name = "URL")]
    pub repo: Option<String>,
    /// The chart's version or range [default: the range of the newest, such as 1.x]
    #[arg(long)]
    pub version: Option<String>,
    /// The git source's branch, tag or commit
    #[arg(long = "ref", value_name = "REF")]
    pub reference: Option<String>,
    /// The folder inside the git source or the archive
    #[arg(long, value_name = "DIR")]
    pub source_path: Option<String>,
    /// For objects that name none
    #[arg(long, value_name = "NAME", value_parser = namespace)]
    pub namespace: Option<String>,
    /// The repository's root
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub path: String,
    #[command(flatten)]
    pub offline: Offline,
}

#[derive(Args)]
pub struct Updating {
    #[command(flatten)]
    pub repo: Repo,
    #[command(flatten)]
    pub apps: Apps,
    #[command(flatten)]
    pub offline: Offline,
    /// Only the pins that say `update: auto`, and none that is soaking, was reverted or does not render
    #[arg(long)]
    pub auto: bool,
    /// Commit them on the remote's branch, and leave any work tree alone
    #[arg(long, requires = "auto")]
    pub push: bool,
    /// Keep this branch one commit ahead of the deployed one instead
    #[arg(long, value_name = "NAME", requires = "push")]
    pub branch: Option<String>,
}

#[derive(Args)]
pub struct Import {
    /// Each cluster's folder of Flux's or Argo CD's objects, or a file of them [default: as in the last import]
    #[arg(value_name = "[NAME=]PATH")]
    pub clusters: Vec<String>,
    /// The only folder that is written to
    #[arg(long, value_name = "DIR", default_value = "trueup")]
    pub into: PathBuf,
    /// An address of this repository; may be repeated [default: git's remotes]
    #[arg(long = "self", value_name = "URL")]
    pub addresses: Vec<String>,
    /// Write nothing, and fail if something that was copied has changed since
    #[arg(long)]
    pub check: bool,
}

#[derive(Args)]
pub struct Adoption {
    /// The app
    pub app: String,
    #[command(flatten)]
    pub repo: Repo,
    /// Stop the old tool and take the objects over, instead of only showing what that would do
    #[arg(long)]
    pub yes: bool,
    /// Even if that restarts pods
    #[arg(long)]
    pub restart: bool,
    #[command(flatten)]
    pub why: Why,
}

#[derive(Args)]
pub struct Installation {
    #[command(flatten)]
    pub repo: Repo,
    /// The daemon's image, as `make image` builds it
    #[arg(long)]
    pub image: Option<String>,
    /// Run on a control plane node's own network, before any CNI exists
    #[arg(long)]
    pub host_network: bool,
    /// Only print the manifests, credentials included
    #[arg(long)]
    pub print: bool,
    /// How long to wait for the daemon to run
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = span)]
    pub timeout: Span,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SchemaOf {
    App,
    Cluster,
    Repository,
    Config,
}

#[derive(Subcommand)]
pub enum Command {
    /// Converge once, and wait until each app is Healthy, needs a new commit or times out
    #[command(after_help = "Example:\n  trueup sync git@example.com:ops/fleet.git --cluster prod")]
    Sync {
        #[command(flatten)]
        repo: Repo,
        #[command(flatten)]
        apps: Apps,
        /// In place of every app's own timeout
        #[arg(long, value_name = "DURATION", value_parser = span)]
        timeout: Option<Span>,
    },
    /// Converge for ever: the daemon
    #[command(after_help = "Example:\n  trueup run --config /etc/trueup/config.yaml")]
    Run {
        #[command(flatten)]
        repo: Repo,
        /// How often to fetch [default: 30s]
        #[arg(long, value_name = "DURATION", value_parser = span)]
        poll: Option<Span>,
        /// Serve /webhook, /metrics, /healthz and /readyz here
        #[arg(long, value_name = "ADDR")]
        listen: Option<String>,
        /// Serve the read-only status page here
        #[arg(long, value_name = "ADDR")]
        page: Option<String>,
    },
    /// Say what is true now, from the live objects
    #[command(after_help = "Example:\n  trueup status cert-manager")]
    Status {
        /// Show this app's objects, root cause and evidence
        app: Option<String>,
        /// Keep showing it as it changes
        #[arg(short, long)]
        watch: bool,
    },
    /// Show what sync would create, change and prune
    #[command(after_help = "Example:\n  trueup diff --base origin/main -o markdown")]
    Diff {
        #[command(flatten)]
        repo: Repo,
        #[command(flatten)]
        apps: Apps,
        /// Compare with this revision, for every cluster unless one is named, and contact none
        #[arg(long, value_name = "REF")]
        base: Option<String>,
        #[command(flatten)]
        offline: Offline,
    },
    /// Find every fault that shows without a cluster
    #[command(after_help = "Example:\n  trueup check --kube-version 1.33")]
    Check {
        #[command(flatten)]
        repo: Repo,
        #[command(flatten)]
        apps: Apps,
        #[command(flatten)]
        offline: Offline,
    },
    /// Print an app's spec as it is in force, with the file and line of each value
    #[command(after_help = "Example:\n  trueup explain web --cluster prod-eu")]
    Explain {
        /// The app
        app: String,
        #[command(flatten)]
        repo: Repo,
        #[command(flatten)]
        offline: Offline,
    },
    /// Print the objects
    #[command(after_help = "Example:\n  trueup render --app web")]
    Render {
        #[command(flatten)]
        repo: Repo,
        #[command(flatten)]
        apps: Apps,
        #[command(flatten)]
        offline: Offline,
        /// Show decrypted values
        #[arg(long)]
        show_secrets: bool,
    },
    /// Show the order between apps, and the reason for each edge
    #[command(after_help = "Example:\n  trueup graph -o mermaid")]
    Graph {
        #[command(flatten)]
        repo: Repo,
        #[command(flatten)]
        offline: Offline,
    },
    /// Start a repository
    #[command(after_help = "Example:\n  trueup init fleet")]
    Init {
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Write a trueup repository that deploys what Flux or Argo CD deploys from this one
    #[command(after_help = "Example:\n  trueup import clusters/staging clusters/production --into trueup")]
    Import(Import),
    /// Take an app's objects over from Flux, Argo CD or Helm
    #[command(after_help = "Example:\n  trueup adopt web --path trueup --cluster prod --yes")]
    Adopt(Adoption),
    /// Write and pin an app's spec
    #[command(after_help = "Example:\n  trueup add cache redis --repo https://charts.example.com --namespace cache")]
    Add(NewApp),
    /// Pin new and edited sources in trueup.lock
    #[command(after_help = "Example:\n  trueup lock")]
    Lock {
        #[command(flatten)]
        repo: Repo,
        #[command(flatten)]
        offline: Offline,
    },
    /// Move pins to what their sources resolve to now
    #[command(after_help = "Example:\n  trueup update --app cert-manager")]
    Update(Updating),
    /// Copy pinned bytes into vendor/, so that no upstream is needed
    #[command(after_help = "Example:\n  trueup vendor && git add vendor")]
    Vendor {
        #[command(flatten)]
        repo: Repo,
        #[command(flatten)]
        offline: Offline,
    },
    /// Stop applying and repairing
    #[command(after_help = "Example:\n  trueup suspend web --for 1h --reason 'moving its volume'")]
    Suspend(Pausing),
    /// End a suspension or a rollback, run a failed hook again, or else render a chart again
    #[command(after_help = "Example:\n  trueup resume --all")]
    Resume(Unpausing),
    /// Let the change that waits for an app through every gate but a hold
    #[command(after_help = "Example:\n  trueup approve web --revision 4be1c07 --reason 'hot fix for the checkout'")]
    Approve {
        /// The app
        app: String,
        /// Only if what waits is this commit's, or has this digest
        #[arg(long, value_name = "REV")]
        revision: Option<String>,
        #[command(flatten)]
        why: Why,
    },
    /// Hold changes back, and go on repairing what is live
    #[command(after_help = "Example:\n  trueup hold --all --for 2h --reason 'incident'")]
    Hold(Pausing),
    /// End a hold
    #[command(after_help = "Example:\n  trueup unhold --all")]
    Unhold(Unpausing),
    /// List an app's last Healthy revisions, what waits, and what people have asked
    #[command(after_help = "Example:\n  trueup history web")]
    History {
        /// The app
        app: String,
    },
    /// Restore a Healthy revision, until resume
    #[command(after_help = "Example:\n  trueup rollback web --to 91d0a3e")]
    Rollback {
        /// The app
        app: String,
        /// A revision from history [default: the one before the live one]
        #[arg(long, value_name = "REV")]
        to: Option<String>,
        #[command(flatten)]
        why: Why,
    },
    /// Let a commit past the cluster's `after`
    #[command(after_help = "Example:\n  trueup promote 4be1c07 --cluster prod --config config.yaml")]
    Promote {
        /// A commit, branch or tag [default: the repository's head]
        #[arg(value_name = "REV")]
        revision: Option<String>,
        /// The repository that has it [default: the configuration's, else .]
        #[arg(long)]
        repo: Option<String>,
        #[command(flatten)]
        why: Why,
    },
    /// List what has left git and is not deleted, and why
    #[command(after_help = "Example:\n  trueup prune old-database --yes")]
    Prune {
        /// Only this app's objects
        app: Option<String>,
        /// Delete it, data included
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        why: Why,
    },
    /// Stop tracking an app that has left git, and leave its objects running
    #[command(after_help = "Example:\n  trueup forget old-database")]
    Forget {
        /// The app
        app: String,
        #[command(flatten)]
        why: Why,
    },
    /// Judge the objects in a file, with no cluster
    #[command(after_help = "Example:\n  kubectl get certificates -o yaml | trueup health -")]
    Health {
        /// YAML or JSON; - reads standard input
        file: PathBuf,
        /// Use this app's `health` rules, from the repository in the current folder or the configuration
        #[arg(long, value_name = "NAME")]
        app: Option<String>,
    },
    /// Put the daemon into the cluster
    #[command(
        after_help = "Example:\n  trueup install https://example.com/ops/fleet.git --image registry.example.com/trueup:0.1.0"
    )]
    Install(Installation),
    /// Remove the daemon and its records, and leave every app running
    #[command(after_help = "Example:\n  trueup uninstall --context staging")]
    Uninstall,
    /// Print a JSON Schema, for editors
    #[command(after_help = "Example:\n  trueup schema app > .trueup/app.schema.json")]
    Schema {
        #[arg(default_value = "app")]
        file: SchemaOf,
    },
    /// Print shell completions
    #[command(after_help = "Example:\n  source <(trueup completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages
    #[command(hide = true)]
    Man { folder: PathBuf },
    /// Run a kubeconfig's credential plugin, with a deadline
    #[command(hide = true)]
    Plugin { program: String, arguments: Vec<String> },
}

fn span(text: &str) -> Result<Span, String> {
    Span::try_from(text.to_owned())
}

fn length(text: &str) -> Result<Span, String> {
    Some(span(text)?).filter(|span| !span.0.is_zero()).ok_or("it would end at once; leave --for out for no end".into())
}

fn namespace(text: &str) -> Result<String, &'static str> {
    if is_dns_label(text) { Ok(text.into()) } else { Err("a namespace's name takes a-z, 0-9 and `-`") }
}

impl Global {
    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }

    pub fn check_format(&self, command: &Command) -> anyhow::Result<()> {
        match (self.output, command) {
            (Format::Markdown, Command::Diff { .. })
            | (Format::Mermaid, Command::Graph { .. })
            | (Format::Text | Format::Json, _) => Ok(()),
            _ => anyhow::bail!("this command prints text or json; markdown is for diff, and mermaid for graph"),
        }
    }
}
