"""The command line."""

import argparse
from dataclasses import dataclass

ROWS = {
    "install": "first install, against curl and kubectl, at N/10 and N apps",
    "unchanged": "a sync with nothing to do, against kubectl",
    "charts": "first install of N/10 Helm charts, against helmfile",
    "webhook": "a one-app commit, from the webhook until the object changes",
    "edit": "a hand edit, until it is undone",
    "idle": "the daemon's requests and processor time with nothing to do",
    "memory": "the daemon's peak memory, its first install and a restart included",
    "history": "the same, once every app has a full history",
    "commits": "memory, descriptors and cache over many commits",
    "foreign": "memory beside 20 x N objects that are not trueup's",
    "addons": "memory with the real add-ons in $TRUEUP_DATA",
    "scale": "10 x N one-ConfigMap apps against N, and the console among them",
    "commit": "a one-app commit among 10 x N apps against N/10",
    "large": "installing and repairing one app of 5 x N objects against N/2",
    "restart": "a daemon's restart on N/10 charts with an empty cache",
    "review": "check and diff --base of a real repository in $TRUEUP_DATA, against helm",
    "index": "memory to lock six charts of a large repository",
    "updates": "a pass over N/2 unchanged images, and over one of 50 x N tags",
}


@dataclass(frozen=True)
class Options:
    rows: frozenset[str]
    apps: int = 1000
    idle: int = 300
    commits: int = 1000

    @property
    def few_apps(self) -> int:
        return self.apps // 10

    @property
    def full_size(self) -> bool:
        return self == Options(self.rows)

    def wants(self, *rows: str) -> bool:
        return not self.rows.isdisjoint(rows)


def parse() -> Options:
    parser = argparse.ArgumentParser(
        prog="hack/bench",
        description="Measures $TRUEUP (default: target/release/trueup) and its peers on local clusters. Needs root.\n"
        "Exits 1 if a row could not be measured. A missed target is only reported.",
        epilog="rows:\n" + "\n".join(f"  {name:10} {what}" for name, what in ROWS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all")
    parser.add_argument("--apps", type=int, default=Options.apps, metavar="N", help="default: %(default)s")
    parser.add_argument("--idle", type=int, default=Options.idle, metavar="SECONDS", help="default: %(default)s")
    parser.add_argument("--commits", type=int, default=Options.commits, metavar="N", help="default: %(default)s")
    args = parser.parse_args()
    if unknown := [row for row in args.rows if row not in ROWS]:
        parser.error(f"no such row: {', '.join(unknown)} (choose from {', '.join(ROWS)})")
    for name, least in ("apps", 10), ("idle", 1), ("commits", 2):
        if getattr(args, name) < least:
            parser.error(f"--{name} must be at least {least}")
    return Options(frozenset(args.rows or ROWS), args.apps, args.idle, args.commits)
