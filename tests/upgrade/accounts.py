"""Run a `skillward` command as a made-up person. The audit names its caller USER@MACHINE, and has no option for it."""

import os


def environment_of(user, folder, base):
    """`base`, changed so that a Python program is run by `user`@example. It writes one module to `folder`."""
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text("import platform\n\nplatform.node = lambda: 'example'\n")
    path = os.pathsep.join(filter(None, [str(folder), base.get("PYTHONPATH")]))
    return {**base, "LOGNAME": user, "PYTHONPATH": path}
