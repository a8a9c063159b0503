"""Every rule that `check` reports: its stable name, its severity and how to meet it.

The tests of the format, the entries and the bytes live in `skill/`, `trust/` and `sources/`. This table only rates
what they find: an error breaks the format or the protocol, a warning is likely a mistake or stops one client, and a
note is advice. A rule that is off reports nothing until a team gives it a level.
"""

from typing import Literal, NamedTuple

from skillward.skill.findings import Finding
from skillward.skill.rules import NAME_GRAMMAR

Level = Literal["error", "warning", "note", "off"]


class Rule(NamedTuple):
    severity: Level
    meaning: str
    fix: str


def _error(meaning: str, fix: str) -> Rule:
    return Rule("error", meaning, fix)


def _warning(meaning: str, fix: str) -> Rule:
    return Rule("warning", meaning, fix)


def _note(meaning: str, fix: str) -> Rule:
    return Rule("note", meaning, fix)


def _off(meaning: str, fix: str) -> Rule:
    return Rule("off", meaning, fix)


SECTIONS: dict[str, dict[str, Rule]] = {
    "Frontmatter": {
        "not-utf8": _error("SKILL.md is not UTF-8", "save it as UTF-8"),
        "frontmatter-missing": _error("SKILL.md does not open with frontmatter", "make '---' the first line"),
        "frontmatter-unclosed": _error("Nothing closes the frontmatter", "add a '---' line after the last field"),
        "frontmatter-size": _error("The frontmatter is too long", "move long text into the body"),
        "frontmatter-depth": _error("The frontmatter nests too deeply", "flatten it"),
        "frontmatter-not-mapping": _error("The frontmatter is not a mapping", "write 'key: value' lines"),
        "yaml-syntax": _error("The frontmatter is not YAML", "correct the quotes or the indentation"),
        "yaml-unquoted": _error("YAML reads part of a value as syntax", "put the value in quotes"),
        "yaml-duplicate-key": _error("A key appears twice", "keep one of the two"),
        "yaml-alias-or-tag": _error("A value uses an alias or a tag", "write the value out, or put it in quotes"),
        "yaml-key": _error("A key is a list or a mapping", "use text as the key"),
        "yaml-number": _error("JSON cannot hold a number", "put it in quotes"),
        "yaml-disputed-character": _error("Parsers disagree about a character", "remove the character"),
        "yaml-ambiguous": _warning("YAML 1.1 and 1.2 read a value differently", "put the value in quotes"),
        "yaml-date": _note("YAML 1.1 reads a value as a date, and 1.2 as text", "put the value in quotes"),
        "yaml-comment": _warning("A '#' cuts the description short", "put the whole description in quotes"),
        "name-missing": _error("There is no name", "add 'name:' with the folder's name"),
        "name-illegal": _error("The name breaks the grammar", f"use {NAME_GRAMMAR}"),
        "description-missing": _error("The description is missing or empty", "say what the skill does, and when"),
        "description-length": _error("The description is over 1,024 characters", "shorten it"),
        "compatibility-type": _error("compatibility is not text", "write it as one string"),
        "compatibility-length": _error("compatibility is over 500 characters", "shorten it"),
        "metadata-type": _error("metadata is not a mapping", "write it as 'key: value' lines"),
        "metadata-value": _error("A metadata value is not text", "put it in quotes, unless a tool reads it as it is"),
        "allowed-tools-type": _error("allowed-tools is not one string", "separate the tools with spaces"),
    },
    "Clients": {
        "argument-hint-type": _warning("argument-hint is not text", "put the value in quotes"),
        "field-type": _warning("A client's own field has a type that it refuses or misreads", "correct the value"),
        "file-start": _warning("A client misses the frontmatter", "make '---' alone the file's first bytes"),
        "key-misspelled": _warning("A key nearly spells one that clients read", "correct the key"),
        "key-unknown": _off("A key is no part of the format, which claude.ai refuses", "move it into metadata"),
        "name-reserved": _note("The name has a word that claude.ai reserves", "rename the skill, to upload it there"),
        "description-tag": _warning("The description has what looks like an XML tag", "remove the angle brackets"),
        "description-budget": _warning("A client finds the description too long", "shorten it"),
        "description-placeholder": _warning("The description is a stand-in", "say what the skill does, and when"),
        "body-empty": _warning("SKILL.md has no instructions", "write them below the frontmatter"),
        "body-size": _note("SKILL.md is over 5,000 tokens or 500 lines", "move details into files that it names"),
    },
    "Folders": {
        "no-skills": _error("The folder holds no skill", "name a folder with a SKILL.md in it or below it"),
        "skill-file-case": _error("SKILL.md is spelled in another case", "rename it to SKILL.md"),
        "name-folder-mismatch": _error("The name is not the folder's", "rename the folder, or change the name"),
        "name-collision": _warning("Two skills have one name", "give each skill a name of its own"),
        "name-shared": _note("Skills of different plugins or agents have one name", "nothing, if they are used apart"),
        "uri-collision": _warning("Two skills would have one URI", "rename or move one of them"),
        "too-many-files": _error("A skill has over 512 files", "remove files, or split the skill"),
        "too-large": _error("A skill has over 16 MiB", "remove or shrink its largest files"),
        "secret-file": _error("A file holds secrets, by its name or content", "move it out of the skill"),
        "lfs-pointer": _error("A file is a git LFS pointer, not the real file", "commit the file without LFS"),
        "file-name": _warning("No URI can name a file", "rename it"),
        "file-unreadable": _error("A file or folder cannot be read", "check its permissions"),
        "special-file": _warning("A pipe, socket or device is left out", "remove it"),
        "folder-depth": _warning("A folder is too deep to be served", "move it up"),
        "symlink-outside": _warning("A symlink leads out of the target", "copy its target in"),
        "symlink-broken": _warning("A symlink leads nowhere", "correct or remove the link"),
        "symlink-loop": _warning("A symlink leads to a folder that holds it", "remove the link"),
        "git-ignored": _note("Git ignores a skill's file, so it is left out", "track it in git to serve it"),
        "git-submodule": _note("A submodule is left out", "check its repository as a target of its own"),
        "version-control": _note("A skill's version history is left out", "nothing, unless the skill needs it"),
        "marketplace-invalid": _warning("marketplace.json, or a plugin in it, is ignored", "correct the file"),
        "plugin-elsewhere": _note("A marketplace's plugin is in another source", "check that source as a target too"),
        "fix-unfinished": _error("A run of --fix was killed partway", "run --fix again, which first undoes that run"),
        "download-failed": _error("A site's skill could not be downloaded", "serve the file that the index names"),
        "download-refused": _error("A site's download is malformed, unsafe or too large", "publish it again"),
    },
    "Content": {
        "link-missing": _warning("A link leads to no served file", "add the file, or correct the link"),
        "link-outside": _warning("A link leaves the skill, and leads nowhere", "correct the link, or give a URL"),
        "link-unshipped": _note("A path leads to a file that no install brings", "copy it in, or give a URL"),
        "link-sibling": _note("A path leads into another skill of the source", "install the two together"),
        "path-missing": _warning("The text names a file that the skill lacks", "add the file, or correct the path"),
        "path-doubtful": _note("A missing file may be the skill's or a project's", "add it, or say whose it is"),
        "path-case": _warning("A path differs from its file's in case", "spell it as the file is spelled"),
        "path-absolute": _warning("A path holds on one machine or client only", "give it from the skill's folder"),
        "plugin-root": _warning("CLAUDE_PLUGIN_ROOT is used outside a plugin", "give the path from the skill's folder"),
        "plugin-only": _note("CLAUDE_PLUGIN_ROOT ties a skill to its plugin", "nothing, if it is only used there"),
        "sibling-missing": _warning("A path leads into a skill that is not there", "add it, or correct the path"),
        "sibling-named": _note("The text names a skill that the source lacks", "add it, or say where to get it"),
        "hidden-character": _warning("A model reads characters that a person does not see", "remove them"),
        "hidden-in-code": _note("Code has a control or zero-width character", "escape it, or remove it"),
        "listing-budget": _note(
            "Names and descriptions exceed a client's budget", "shorten descriptions, or serve fewer skills together"
        ),
    },
    "Signatures": {
        "signature-valid": _note("A trusted signer signed these very files", "nothing"),
        "signature-stale": _warning(
            "The files are not those that were signed", "sign the skill again, or restore the signed files"
        ),
        "signature-untrusted": _note(
            "A signature leads to no trusted root", "give its root with --signed-by, or have it signed again"
        ),
        "signature-missing": _error("--signed-by is given, and a skill is unsigned", "have its publisher sign it"),
    },
    "Documents": {
        "json-syntax": _error("The document is not JSON", "correct the JSON at this place"),
        "json-duplicate-key": _warning("A key appears twice, and parsers keep either", "keep one of the two"),
        "json-lone-surrogate": _warning(
            "A string has half of a surrogate pair, which some parsers refuse", "cut text between whole characters"
        ),
        "json-number-rounded": _note(
            "A number has more digits than most parsers keep", "send it as a string, if every digit matters"
        ),
        "document-unknown": _warning(
            "Only the syntax could be checked", "give an index, a skills or tools result, a tool or a schema"
        ),
        "result-malformed": _error("A result lacks its content, or is an error", "give it the shape of the protocol"),
        "cache-hints": _warning(
            "A 2026-07-28 result lacks a required hint", "send resultType 'complete', ttlMs and cacheScope"
        ),
        "extra-key": _warning("A key is no part of the contract", "remove it, or move it into _meta where allowed"),
        "entry-malformed": _error("An entry lacks a field or has a wrong type", "give it every field of its form"),
        "uri-invalid": _error("A skill's URI is not that of a SKILL.md", "use skill://SKILL-PATH/SKILL.md"),
        "uri-repeated": _error("A URI is listed twice", "list each skill once"),
        "name-uri-mismatch": _error("The URI does not end in the name", "end the skill path with the skill's name"),
        "file-outside-skill": _error("An entry lists a file outside its skill", "list only files below the skill"),
        "file-repeated": _error("An entry lists a file twice", "list each file once"),
        "skill-file-unlisted": _error("An entry omits its SKILL.md", "add SKILL.md to resources"),
        "skill-dynamic": _warning("A dynamic skill cannot be verified or approved", "list its files with digests"),
        "index-schema": _error("The index is not discovery 0.2.0", "set $schema to the discovery 0.2.0 schema"),
        "index-type": _warning("An index item is not skill-md, so most clients skip it", "use the type 'skill-md'"),
        "index-url": _error("An index url is a web address", "use a resource URI, as in skill://NAME/SKILL.md"),
    },
    "Servers": {
        "server-fault": _error("A request failed or broke the protocol", "answer the request as the protocol says"),
        "capability-missing": _error("The extension is declared without resources", "declare the resources capability"),
        "no-discovery": _error("The server has neither discovery form", "declare the Skills extension"),
        "one-form": _note("Clients of the other discovery form see nothing", "serve both forms from one catalog"),
        "listing-empty": _warning("The server lists no skill", "list the skills, unless they load by URI alone"),
        "index-drift": _error("The index and the listing disagree", "build both forms from one catalog"),
        "get-mismatch": _error("skills/get disagrees with skills/list", "answer both from one catalog"),
        "not-found-code": _error("An unknown skill is not error -32602", "answer an unknown URI with error -32602"),
        "directory-mismatch": _error("A directory read disagrees with the entry", "list every file in resources"),
        "file-missing": _error("A listed file is not served", "serve it, or remove it from the listing"),
        "size-mismatch": _error("A file's size is not its entry's", "serve the very bytes that were measured"),
        "digest-mismatch": _error("A file's digest is not its entry's", "serve the very bytes that were hashed"),
        "frontmatter-invalid": _error("A served SKILL.md has unreadable frontmatter", "check the skill's folder"),
        "frontmatter-mismatch": _error("SKILL.md disagrees with its entry", "list every field, typed by YAML 1.2"),
    },
    "Tools": {
        "tool-malformed": _error("A tool's field is missing or has a wrong type", "give it the protocol's type"),
        "tool-repeated": _error("Two tools have one name", "give each tool a name of its own"),
        "tool-listed-twice": _warning("The very same tool is listed twice", "list each tool once"),
        "schema-invalid": _error("A schema is invalid, or refers to another document", "correct the schema"),
        "schema-untyped": _warning("Strict clients refuse an inputSchema without its type", "set its type to 'object'"),
        "schema-required": _warning("Arguments have no required list", "list the required properties, even as []"),
        "schema-required-unknown": _warning("A required property is not defined", "define it, or correct its name"),
        "schema-open": _warning("A misspelled argument would pass", "set additionalProperties to false"),
        "schema-unbounded": _warning("A numeric argument has no bound", "give it a minimum and a maximum"),
        "tool-missing": _error("skillward-tools names a tool that is not offered", "correct the name, or add the tool"),
        "tool-mention": _warning(
            "A skill's text names a tool that is not offered", "correct the name, or add the tool"
        ),
        "arguments-invalid": _error("Arguments break the input schema", "correct the arguments"),
        "result-invalid": _error(
            "A result is malformed, or breaks the output schema", "correct the result, or the schema"
        ),
        "result-error": _warning("The tool reported an error", "read the tool's message"),
        "result-stack-trace": _warning("A result holds a stack trace", "log the trace, and return what to do next"),
    },
}
RULES = {name: rule for section in SECTIONS.values() for name, rule in section.items()}
SIGNATURE_FAILURES = ("signature-missing", "signature-stale", "signature-untrusted")
"""With `--signed-by`, neither a baseline nor the levels in a file of settings excuse these."""


class Several(Finding, frozen=True, kw_only=True):
    """A finding that stands for `count` faults, of which a baseline accepts only as many as it has."""

    count: int


def finding(
    rule: str,
    message: str,
    file: str = "",
    *,
    pointer: str | None = None,
    line: int | None = None,
    column: int | None = None,
    fix: str = "",
) -> Finding:
    """A finding with its rule's severity and, unless a closer one is given, its rule's fix. `Settings` may drop it."""
    severity, _, usual = RULES[rule]
    return Finding(
        rule=rule,
        severity="note" if severity == "off" else severity,
        message=f"{message}; ".replace(f"; {fix or usual}; ", "; ")[:-2],  # A host's messages give the fix themselves.
        fix=fix or usual,
        file=file,
        line=line,
        column=column,
        pointer=pointer,
    )
