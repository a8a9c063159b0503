"""Who may start a skill, and by which names, as its author tells Claude Code and Codex."""

from skillward.limits import LIMITS
from skillward.skill.frontmatter import Fields

CODEX_FILES = ("agents/openai.yaml", "agents/openai.yml")
_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


def is_manual_only(fields: Fields) -> bool:
    """A value that is no clear "no" counts, since the author meant to restrict something."""
    value = fields.get("disable-model-invocation")
    return value is not None and str(value).strip().lower() not in _NO


def is_for_people(fields: Fields) -> bool:
    return str(fields.get("user-invocable")).strip().lower() not in _NO


def codex_forbids_models(data: bytes) -> bool:
    """Of a file in `CODEX_FILES`. If it names the setting and cannot be read, it counts as forbidding."""
    if b"allow_implicit_invocation" not in data:
        return False
    if len(data) > LIMITS.frontmatter_chars:
        return True
    import yaml  # Only here, since `check` of plain skills does without it.

    try:
        # As events, since building a deeply nested document would exhaust the stack.
        values = [getattr(event, "value", None) for event in yaml.parse(data, yaml.CBaseLoader)]
    except (yaml.YAMLError, UnicodeError):
        return True
    settings = (values[at + 1] for at, value in enumerate(values) if value == "allow_implicit_invocation")
    return any(str(setting).lower() not in _YES for setting in settings)


def other_names(name: str, *, written: str | None, folder: str | None, plugin: str | None) -> tuple[str, ...]:
    """A name in another script is replaced when the skill is served, but people and sibling skills still use it."""
    plain = {name, written, (folder or "").rpartition("/")[2]} - {None, ""}
    names = {f"{prefix}{each}" for each in plain for prefix in ("", f"{plugin}:" if plugin else "")}
    return tuple(sorted(names - {name}))
