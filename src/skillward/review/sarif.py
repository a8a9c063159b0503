"""Read a scanner's SARIF 2.1.0, without I/O. Only a log that shows a finished analysis is read.

Suppressed results count like any other, since a comment in the skill can ask a scanner for that.
"""

import re
from codecs import BOM_UTF8
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urljoin

import msgspec

from skillward.errors import ScannerFailed
from skillward.limits import LIMITS
from skillward.skill.inert import one_line

_Level = Literal["none", "note", "warning", "error"]
_HIGH_SCORE = 7.0  # Where CVSS, and so the `security-severity` that code hosts read, starts to say "high".
_NAME_CHARS = 80


class Result(NamedTuple):
    """`rule` and `message` are bounded and inert. The rest is as the scanner wrote it."""

    rule: str
    is_high: bool
    message: str
    uris: tuple[str, ...]
    """Its file: resolved against its base if the log gives one, and as it stands."""
    line: int | None
    snippet: str


class _Json(msgspec.Struct, rename="camel"):
    pass


class _Message(_Json):
    text: str = ""
    id: str = ""
    arguments: list[str] = []


class _Properties(_Json):
    score: str | float | None = msgspec.field(name="security-severity", default=None)


class _Configuration(_Json):
    level: _Level = "warning"


class _Rule(_Json):
    id: str = ""
    short_description: _Message | None = None
    message_strings: dict[str, _Message] = {}
    default_configuration: _Configuration | None = None
    properties: _Properties | None = None


class _Component(_Json):
    name: str
    rules: list[_Rule] = []
    global_message_strings: dict[str, _Message] = {}


class _Tool(_Json):
    driver: _Component
    extensions: list[_Component] = []


class _ArtifactLocation(_Json):
    uri: str = ""
    uri_base_id: str = ""
    index: int = -1


class _Artifact(_Json):
    location: _ArtifactLocation | None = None


class _Region(_Json):
    start_line: int | None = None
    snippet: _Message | None = None


class _PhysicalLocation(_Json):
    artifact_location: _ArtifactLocation | None = None
    region: _Region | None = None


class _Location(_Json):
    physical_location: _PhysicalLocation | None = None


class _Reference(_Json):
    id: str = ""


class _Result(_Json):
    message: _Message
    rule_id: str | None = None
    rule_index: int = -1
    rule: _Reference | None = None
    kind: str = "fail"
    level: _Level | None = None
    baseline_state: str = ""
    locations: list[_Location] | None = None
    properties: _Properties | None = None


class _Notification(_Json):
    message: _Message
    level: _Level = "warning"


class _Invocation(_Json):
    execution_successful: bool
    tool_execution_notifications: list[_Notification] = []
    tool_configuration_notifications: list[_Notification] = []


class _Run(_Json):
    tool: _Tool
    results: list[_Result] | None = None
    invocations: list[_Invocation] = []
    artifacts: list[_Artifact] = []
    original_uri_base_ids: dict[str, _ArtifactLocation] = {}


class _Log(_Json):
    version: Literal["2.1.0"]
    runs: Annotated[list[_Run], msgspec.Meta(min_length=1)]


def read_sarif(data: bytes) -> tuple[str, list[Result]]:
    """The name of the log's first tool, and the results of every run. Raises `ScannerFailed`."""
    try:
        log = msgspec.json.decode(data.removeprefix(BOM_UTF8).decode(errors="replace"), type=_Log)
    except (msgspec.DecodeError, RecursionError) as error:
        start = shortened(data[:200].decode(errors="replace"), _NAME_CHARS)
        raise ScannerFailed(
            "The scanner did not print SARIF 2.1.0. Give it the option that prints SARIF, and nothing else, to stdout.",
            detail=f"{shortened(str(error))}; it starts: {start}" if start else "it printed nothing",
        ) from None
    if sum(len(run.results or ()) for run in log.runs) > LIMITS.scanner_results:
        raise ScannerFailed(f"The scanner gave over {LIMITS.scanner_results:,} results. Run it by hand to see them.")
    for run in log.runs:
        _check_finished(run)
    name = shortened(log.runs[0].tool.driver.name, _NAME_CHARS) or "scanner"
    return name, [result for run in log.runs for result in _results(run)]


def shortened(text: str, limit: int = LIMITS.scanner_message_chars) -> str:
    """A scanner's words, which often quote the skill, as one short line."""
    line = one_line(" ".join(text[: 10 * limit].split()))
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def _check_finished(run: _Run) -> None:
    """A run without `results` analysed nothing, and a notification at the level `error` means that it failed."""
    errors = [
        notification.message.text
        for invocation in run.invocations
        for notification in (*invocation.tool_execution_notifications, *invocation.tool_configuration_notifications)
        if notification.level == "error"
    ]
    if errors or run.results is None or not all(invocation.execution_successful for invocation in run.invocations):
        message = "The scanner says that it did not finish its analysis. Run it by hand to see why."
        raise ScannerFailed(message, detail=shortened(errors[0]) if errors else "")


def _results(run: _Run) -> list[Result]:
    driver = run.tool.driver
    by_id = {rule.id: rule for component in (*run.tool.extensions, driver) for rule in component.rules}
    results = []
    for result in run.results or ():
        if result.kind in ("pass", "notApplicable") or result.baseline_state == "absent":
            continue
        name = result.rule_id or (result.rule.id if result.rule else "")
        indexed = driver.rules[result.rule_index] if 0 <= result.rule_index < len(driver.rules) else _Rule()
        rule = by_id.get(name, indexed)
        place = next((each.physical_location for each in result.locations or () if each.physical_location), None)
        region = (place and place.region) or _Region()
        results.append(
            Result(
                shortened(name or rule.id, _NAME_CHARS) or "finding",
                _is_high(result, rule),
                shortened(_text(result.message, rule, driver)) or "The scanner gave no message.",
                _uris(place.artifact_location, run) if place and place.artifact_location else (),
                region.start_line,
                region.snippet.text if region.snippet else "",
            )
        )
    return results


def _is_high(result: _Result, rule: _Rule) -> bool:
    usual = rule.default_configuration.level if rule.default_configuration and result.kind == "fail" else None
    scores = [each.score for each in (result.properties, rule.properties) if each and each.score is not None]
    try:
        return (result.level or usual) == "error" or (bool(scores) and float(scores[0]) >= _HIGH_SCORE)
    except ValueError:
        return False


def _text(message: _Message, rule: _Rule, driver: _Component) -> str:
    stored = rule.message_strings.get(message.id) or driver.global_message_strings.get(message.id)
    text = message.text or (stored or rule.short_description or message).text
    if not message.arguments:  # Scanners that use no placeholders seldom double their braces.
        return text
    limit = LIMITS.scanner_message_chars

    def filled(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0][0]
        return message.arguments[int(match[1])][:limit] if int(match[1]) < len(message.arguments) else match[0]

    return re.sub(r"\{\{|\}\}|\{([0-9]{1,3})\}", filled, text[: 2 * limit])


def _uris(location: _ArtifactLocation, run: _Run) -> tuple[str, ...]:
    if not location.uri and 0 <= location.index < len(run.artifacts):
        location = run.artifacts[location.index].location or location
    base = run.original_uri_base_ids.get(location.uri_base_id)
    if (
        len(location.uri) + len(base.uri if base else "") > LIMITS.uri_chars
    ):  # No file's, and many results may share it.
        return ()
    try:
        return (urljoin(base.uri, location.uri), location.uri) if base else (location.uri,)
    except ValueError:
        return (location.uri,)
