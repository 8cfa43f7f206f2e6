"""The row that checks that cost grows no faster than the number of apps."""

import rows_console
from options import Options
from report import Report, duration
from rows_daemon import installed_by_daemon
from workload import config_apps


def scale(options: Options, report: Report) -> None:
    with report.attempt("scale"):
        _install(report, options.few_apps)
        few_seconds, few_mib = _install(report, options.apps)
        seconds, mib = _install(report, 10 * options.apps, has_tabs=True)
        measure = f"{10 * options.apps:,} one-ConfigMap apps against {options.apps:,}"
        figure = f"{seconds / few_seconds:.1f} ×: {duration(seconds)} against {duration(few_seconds)}"
        report.add("scale", f"{measure}: time", figure, "at most 11 ×", seconds <= 11 * few_seconds)
        figure = f"{mib / few_mib:.1f} ×: {mib:.1f} MiB against {few_mib:.1f} MiB"
        report.add("scale", f"{measure}: peak memory", figure, "at most 11 ×", mib <= 11 * few_mib)


def _install(report: Report, count: int, has_tabs: bool = False) -> tuple[float, float]:
    with installed_by_daemon(config_apps(count)) as daemon:
        # The install ends with its last write. Seeing that nothing follows is not part of it.
        writes = [request for request in daemon.lab.audit.since(0) if request.is_write and not request.is_upkeep]
        seconds, peak = max(write.answered for write in writes) - daemon.started_at, daemon.usage.peak_mib()
        report.add("scale", f"The console's first screen among {count:,} apps", rows_console.first_screen())
        if has_tabs:
            rows_console.open_tabs(report, daemon, count)
    report.progress(f"the daemon installed {count:,} one-ConfigMap apps in {duration(seconds)} and {peak:.1f} MiB")
    return seconds, peak
