"""Where Skillward keeps its state."""

import os
from pathlib import Path

import platformdirs

SQLITE_FILE = "skillward.db"
DATABASE_FORMAT = "0003"
REVISION_QUERY = f"SELECT revision FROM state, alembic_version WHERE version_num = '{DATABASE_FORMAT}'"
"""Gives no row for another format. It is here for callers that cannot wait for SQLAlchemy."""


def home_folder() -> Path:
    return Path(os.environ.get("SKILLWARD_HOME") or platformdirs.user_data_dir("skillward", False)).expanduser()
