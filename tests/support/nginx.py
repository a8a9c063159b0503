"""Real nginx, running the one example on a page of the manual."""

import re
import ssl
import subprocess
from contextlib import contextmanager

from tests.support.processes import free_port, listening, require


@contextmanager
def running_example(page, folder, ports):
    """`ports` has, for each upstream port in the example, the one to use. Yields its own, and a TLS context for it."""
    port, [example] = free_port(), re.findall(r"```nginx\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    [name] = re.findall(r"/etc/nginx/(\w+)\.crt", example)
    changes = {f":{old}": f":{new}" for old, new in ports.items()} | {"443": f"127.0.0.1:{port}", "/etc/nginx": folder}
    example = re.sub("|".join(changes), lambda found: str(changes[found[0]]), example)
    subject = f"-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
    options = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes {subject}".split()
    subprocess.run([require("openssl"), *options], cwd=folder, check=True, capture_output=True)
    paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    frame = f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {paths}\n{example} }}"
    (folder / "nginx.conf").write_text(frame)
    with listening([require("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "error.log"], port):
        yield port, ssl.create_default_context(cafile=folder / f"{name}.crt")
