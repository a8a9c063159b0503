"""Which files are never published, by their name or by what they hold. Examples and placeholders are not secrets."""

import re

_HISTORY = frozenset({".git", ".hg", ".svn", ".jj"})
_SECRET_NAME = re.compile(
    r"\.env(?:rc)?(?:[.~_-].*)?|.+\.env|\.(?:ssh|aws|gnupg|netrc|pgpass|pypirc|git-credentials)|_netrc"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?|.+\.(?:p12|pfx|jks|keystore|ppk)",
    re.DOTALL,
)
_EXAMPLE = re.compile(r"(?:^|[._-])(?:example|sample|template|tmpl|dist)(?:$|\.)")
_KEY_HEADER = rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_KEY_FILE = re.compile(rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*" + _KEY_HEADER)
# A full line of base64 after the header and any `Name: value` lines, with line breaks that may be escaped as in JSON.
_BREAK = rb"(?:[\s\"'+>#]|\\[rn]){0,80}+"
_KEY_INSIDE = re.compile(
    _KEY_HEADER + rb"(?:%b[\w-]{1,20}: [^\r\n\\]{0,100}+){0,4}%b([A-Za-z0-9+/]{60,}+)(?!\.\.)" % (_BREAK, _BREAK)
)
# UTF-16 and UTF-32, of either byte order, spell ASCII with one or three zero bytes between its characters.
_WIDE_SIGNS = tuple(gap.join(bytes([letter]) for letter in b"PRIVATE KEY") for gap in (b"\0", b"\0\0\0"))
_DER_KEY = re.compile(rb"\x30(?:[\x20-\x7f]|\x81.|\x82..)\x02\x01[\x00\x01][\x02\x04\x30]", re.DOTALL)


def is_history(name: str) -> bool:
    """Whether a file or folder belongs to version control."""
    return name.lower() in _HISTORY


def is_secret_name(name: str) -> bool:
    name = name.lower()
    return _SECRET_NAME.fullmatch(name) is not None and not _EXAMPLE.search(name)


def holds_private_key(name: str, data: bytes) -> bool:
    if _DER_KEY.match(data) or (name.endswith(".key") and not data.startswith(b"PK")):  # Keynote files are archives.
        return True
    if b"\0" in data and any(sign in data for sign in _WIDE_SIGNS):
        data = data.replace(b"\0", b"")
    elif b"PRIVATE KEY" not in data:
        return False
    if _KEY_FILE.match(data) and not _EXAMPLE.search(name.lower()):
        return True
    return any(len(set(found[1])) > 12 for found in _KEY_INSIDE.finditer(data))  # 'XXXX…' is a placeholder.
