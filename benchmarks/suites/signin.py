"""What sign-in and access rules cost the gateway's reads, with a token and with a JWT."""

from contextlib import ExitStack, closing
from datetime import timedelta
from functools import partial
from shutil import copytree
from statistics import median

from benchmarks import peers
from benchmarks.bench import OURS, Bench, BenchError, Row
from benchmarks.calls import Load
from benchmarks.corpus import write_corpus
from benchmarks.homes import LABEL, approved_home, gateway
from benchmarks.processes import OTHER_CORES, listening
from benchmarks.prose import LANGUAGES
from skillward.store.database import Database
from skillward.store.tokens import Tokens
from tests.server.issuer import AUDIENCE, Issuer

_SHARE = 0.7
_OPEN = "no sign-in"


def run(bench: Bench) -> None:
    bench.remarks.append("The gateway has one core and a SQLite audit. There are 50 rules, and the rate limit counts.")
    folder, seconds = bench.scratch / "skills", 1
    files = write_corpus(folder, 11 if bench.quick else 101, languages=LANGUAGES)
    hidden, *mains = [file for file in files if file.path == "SKILL.md"]
    rules = [f'[[allow]]\ngroups = ["team-{number}"]\nskills = ["{LABEL}:*"]' for number in range(49)]
    rules.append(f'[[deny]]\ncallers = ["*"]\nskills = ["{LABEL}:{hidden.skill}"]')
    (file := bench.scratch / "access.toml").write_text("\n".join(rules))
    with ExitStack() as stack:
        issuer = stack.enter_context(Issuer("RS256"))
        upstream, _ = stack.enter_context(listening(partial(peers.command, OURS, folder), cores=OTHER_CORES))
        environment = approved_home(bench.scratch / "open", f"http://127.0.0.1:{upstream}/mcp")
        home = copytree(bench.scratch / "open", bench.scratch / "guarded")
        with closing(Database(home)) as database:
            token = Tokens(database).create("bench", role="agent", groups=("team-7",), lifetime=timedelta(1), actor="b")
        options = "--access", str(file), "--issuer", issuer.url, "--audience", AUDIENCE, "--rate-limit", "1000000"
        plain, _ = stack.enter_context(gateway(environment))
        guarded, _ = stack.enter_context(gateway(environment | {"SKILLWARD_HOME": str(home)}, *options))

        reads = [file.read(f"{LABEL}/") for file in mains]
        for read in reads:  # So that every file is held.
            read.over_http(plain)
        turns = {_OPEN: partial(Load(reads, bench.scratch).rate, plain, seconds)}
        for kind, credential in (("a token", token), ("a JWT", issuer.jwt(groups=["team-7"]))):
            headers = {"Authorization": f"Bearer {credential}"}
            for read in reads:
                read.over_http(guarded, headers)
            for read, sent in ((reads[0], {}), (hidden.read(f"{LABEL}/"), headers)):
                try:
                    read.over_http(guarded, sent)
                except BenchError:
                    continue
                raise BenchError("The gateway delivered what sign-in or the rules forbid.")
            turns[kind] = partial(Load(reads, bench.scratch, headers).rate, guarded, seconds)
        samples = bench.interleave(turns, 5)
    without = samples.pop(_OPEN)
    for kind, rates in samples.items():
        share, both = median(rates) / median(without), {OURS: rates, _OPEN: without}
        title = f"Approved, held 8 KB reads, with rules and {kind}"
        bench.record(Row(title, "requests/s", both, f"{share:.0%}", f"{_SHARE:.0%}", share >= _SHARE))
