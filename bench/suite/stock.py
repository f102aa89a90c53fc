"""perftest under `warpverbs run`, and ucx_perftest on TCP. Neither checks its data."""

from lab import Lab
from model import Entry, Sample
from options import variables_of
from pairs import Link, Outcome, free_port, run_pair
from parsers import perftest_latency, perftest_rate, ucx_figures

UCX = "UCX on TCP"


def rate_sample(entry: Entry, size: int, rate: float, cores: float | None) -> Sample:
    gb_per_s = rate * size / 1e9
    value = rate / 1e6 if entry.unit == "M/s" else gb_per_s
    return Sample(entry, value, verified=False, cores=cores, gb_per_s=gb_per_s)


def flags_of(setting: str) -> list[str]:
    return [word for word in setting.split() if not variables_of(word)]


def run_perftest(lab: Lab, link: Link, name: str, flags: str) -> Outcome:
    port = free_port()
    command = [lab.program("warpverbs"), "run", "--", lab.tool(name, "perftest")]
    command += ["-d", "wv0", "-F", "-p", str(port), *flags.split()]
    return run_pair(lab, link, port, (command, [*command, link.server_address]), {})


def perftest(lab: Lab, link: Link, entry: Entry, size: int, rounds: int) -> Sample:
    """The entry's setting holds more flags. A bandwidth test takes a second, not `rounds`."""
    if entry.unit == "us":
        done = run_perftest(lab, link, "ib_write_lat", f"-s {size} -n {rounds} {entry.setting}")
        mean, p50, p99 = perftest_latency(done.client_output)
        return Sample(entry, mean, verified=False, cores=done.cores, p50_us=p50, p99_us=p99)
    done = run_perftest(lab, link, "ib_write_bw", f"-s {size} -D 1 -f 0 {entry.setting}")
    return rate_sample(entry, size, perftest_rate(done.client_output), done.cores)


def ucx(lab: Lab, link: Link, entry: Entry, size: int, rounds: int) -> Sample:
    """The entry's setting holds the test, and any flags and variables."""
    port = free_port()
    command = [lab.tool("ucx_perftest", "ucx-utils"), "-p", str(port)]
    server = [*command, "-c", str(lab.cores[0])]
    client = [*command, "-c", str(lab.cores[-1]), link.server_address, "-f", "-v", "-R", "99"]
    client += ["-s", str(size), "-n", str(rounds), "-w", str(rounds // 20 + 1)]
    client += ["-t", *flags_of(entry.setting)]
    variables = variables_of(entry.setting) | {"UCX_TLS": "tcp", "UCX_NET_DEVICES": link.interface}
    done = run_pair(lab, link, port, (server, client), variables)
    p99, mean, rate = ucx_figures(done.client_output)
    if entry.unit == "us":
        return Sample(entry, mean, verified=False, cores=done.cores, p99_us=p99)
    return rate_sample(entry, size, rate, done.cores)
