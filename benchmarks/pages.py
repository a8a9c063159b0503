"""A console under test, and a signed-in client that times its pages."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2

from benchmarks.bench import BenchError
from benchmarks.homes import SKILLWARD
from benchmarks.processes import started


class Browser:
    def __init__(self, client: httpx2.Client, link: str) -> None:
        welcome = client.get(link, follow_redirects=True)
        client.base_url = welcome.url
        self.client, self._csrf = client, field(welcome.text, "csrf")

    def page(self, path: str, expected: str, form: dict[str, str] | None = None) -> float:
        """Milliseconds from sending the request to its last byte."""
        start = time.perf_counter()
        answer = self.client.post(path, data={"csrf": self._csrf, **form}) if form else self.client.get(path)
        took = (time.perf_counter() - start) * 1000
        if expected not in answer.text + answer.headers.get("location", "") or answer.is_error:
            raise BenchError(f"{path} answered {answer.status_code}, without {expected!r}")
        return took

    def wait_while(self, path: str, text: str) -> list[float]:
        """How long each look took."""
        took, deadline = [], time.monotonic() + 900
        while time.monotonic() < deadline:
            took.append((answer := self.client.get(path)).elapsed.total_seconds() * 1000)
            if text not in answer.text:
                return took
            time.sleep(1)
        raise BenchError(f"{path} still says {text!r}")


@contextmanager
def console(environment: dict[str, str]) -> Iterator[Browser]:
    command = [*SKILLWARD, "console", "--http", "0"]
    with started(command, env=environment) as process, httpx2.Client(timeout=120, trust_env=False) as client:
        assert process.stdout
        yield Browser(client, process.stdout.readline().decode().strip())


def field(page: str, name: str) -> str:
    if not (found := re.search(f'name="{name}" value="([^"]+)"', page)):
        raise BenchError(f"the page has no {name} field")
    return found[1]
