"""Where Skillward keeps its state."""

import os
from pathlib import Path

import platformdirs


def home_folder() -> Path:
    return Path(os.environ.get("SKILLWARD_HOME") or platformdirs.user_data_dir("skillward", False)).expanduser()
