"""A web server on loopback, and archives for it to serve."""

import io
import json
import tarfile
import threading
import warnings
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from skillward.skill.entry import digest_of
from skillward.skill.index import SCHEMA
from tests.support.skills import skill_text

WELL_KNOWN = "/.well-known/agent-skills"


def _bytes(content):
    return content.encode() if isinstance(content, str) else content


def zipped(*entries):
    """Each entry is a name, its content and optionally a mode. A symlink's content is its target."""
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(buffer, "w") as archive:
        for name, content, *mode in entries:
            info = zipfile.ZipInfo(name)
            info.external_attr = (mode[0] if mode else 0o644) << 16
            archive.writestr(info, _bytes(content), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def tarred(*entries):
    """Like `zipped`. In place of a mode, an entry may have one of `tarfile`'s types."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=6) as archive:
        for name, content, *mode in entries:
            info, mode = tarfile.TarInfo(name), mode[0] if mode else 0o644
            if isinstance(mode, bytes) or mode & 0o170000 == 0o120000:
                info.type, info.linkname = mode if isinstance(mode, bytes) else tarfile.SYMTYPE, content
            else:
                info.size, info.mode = len(_bytes(content)), mode
            archive.addfile(info, io.BytesIO(_bytes(content)))
    return buffer.getvalue()


class Web:
    def __init__(self):
        self.url = ""
        self.pages = {}
        """By path: the content, a status, or a 1-tuple of where to redirect."""
        self.retry_after = None
        """Sent with every page that is a status."""
        self.requests = []
        """The path and the status of each."""

    def index(self, *items, prefix=""):
        self.pages[f"{prefix}{WELL_KNOWN}/index.json"] = json.dumps({"$schema": SCHEMA, "skills": items})

    def skill(self, name, archive=None, prefix="", **fields):
        """Serve a skill, and return its item for the index."""
        data, url = (archive, f"{name}.bin") if archive else (skill_text(name, **fields).encode(), f"{name}/SKILL.md")
        self.pages[f"{prefix}{WELL_KNOWN}/{url}"] = data
        kind = "archive" if archive else "skill-md"
        return {"name": name, "type": kind, "description": "One.", "url": url, "digest": digest_of(data)}

    def sent(self):
        """The paths that were sent in full since the last call, besides an index."""
        requests, self.requests = self.requests, []
        return sorted(path for path, status in requests if status == 200 and not path.endswith("index.json"))


@contextmanager
def web_server():
    web = Web()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            page, body, headers = web.pages.get(self.path, 404), b"", {}
            if isinstance(page, tuple):
                status, headers = 302, {"Location": page[0]}
            elif isinstance(page, int):
                status, headers = page, {"Retry-After": web.retry_after} if web.retry_after else {}
            else:
                headers = {"ETag": f'"{digest_of(_bytes(page))}"'}
                status, body = (304, b"") if self.headers["If-None-Match"] == headers["ETag"] else (200, _bytes(page))
            web.requests.append((self.path, status))
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        web.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield web
        finally:
            server.shutdown()
