"""The name of every rule that can refuse something. Errors carry one, and the audit records it."""

from typing import Literal

# fmt: off
Rule = Literal[
    # What each kind of error says when nothing more exact applies.
    "failed", "usage", "unknown", "tool-refused", "not-approved", "not-granted", "verification-failed", "unusable",
    "unreachable", "server-fault", "store",
    # Decisions.
    "pending", "changed", "denied", "nested-denied", "resembles-denied", "withdrawn", "moved",
    "approval-replaced", "exec-not-granted", "exec-consent", "dynamic", "dynamic-consent", "cross-server",
    # The policy, and a team.
    "policy-source", "policy-unattended", "policy-inspected", "policy-reviewers", "policy-signature", "team-decides",
    # Names and callers.
    "ambiguous", "unknown-server", "not-served", "access-denied", "access-rules-broken",
    "handle-expired", "handle-invalid", "manual-only",
    # Tools.
    "tool-unbound", "tool-changed", "too-many-tools", "arguments-invalid", "result-invalid", "schema-invalid",
    # A file against its entry.
    "size-mismatch", "digest-mismatch", "frontmatter-invalid", "frontmatter-mismatch", "file-unlisted", "file-missing",
    # An entry.
    "entry-malformed", "entry-substituted", "index-type", "uri-invalid", "uri-repeated", "name-uri-mismatch",
    "file-outside-skill", "file-repeated", "skill-file-unlisted", "too-large", "too-many-files", "lfs-pointer",
    # Frontmatter.
    "not-utf8", "frontmatter-missing", "frontmatter-unclosed", "frontmatter-not-mapping", "frontmatter-size",
    "frontmatter-depth", "yaml-syntax", "yaml-key", "yaml-duplicate-key", "yaml-number", "yaml-alias-or-tag",
    "yaml-disputed-character", "name-missing", "name-illegal", "description-missing", "description-length",
    "compatibility-type", "compatibility-length", "metadata-type", "metadata-value", "allowed-tools-type",
    # Reaching a source.
    "source-unreachable", "timeout", "closed", "disconnected", "redirected", "unauthorized", "sign-in-needed",
    "sign-in-failed", "variable-missing", "variable-invalid", "archive-refused", "download-refused",
    "retry-later", "visit-needed",
    # A server's answers.
    "server-error", "not-mcp", "not-declared", "no-discovery", "index-malformed", "cursor-repeated",
    "listing-too-large", "reply-incomplete", "reply-malformed", "reply-too-deep", "reply-too-large", "dynamic-failed",
    # Files that Skillward reads or writes for people.
    "lockfile", "not-installable", "local-edit", "symlink", "path-collision", "path-not-portable", "json-syntax",
    "document-too-large", "document-too-deep",
    # Running Skillward.
    "chain-broken", "moved-away", "newer-format", "cannot-listen", "search-model", "pilot-step", "scanner-failed",
]
# fmt: on
