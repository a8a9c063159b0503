"""Where Skillward keeps its state."""

import os
from pathlib import Path

import platformdirs

SQLITE_FILE = "skillward.db"
DATABASE_FORMAT = "0002"


def home_folder() -> Path:
    return Path(os.environ.get("SKILLWARD_HOME") or platformdirs.user_data_dir("skillward", False)).expanduser()
