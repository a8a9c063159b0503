"""Published catalogs and git repositories for tests."""

import os
import subprocess

import anyio
import msgspec
from mcp.extensions.skills.client import verify_file
from mcp.extensions.skills.types import Skill

from skillward.catalog.catalog import ANYONE
from skillward.skill.entry import check_entry
from skillward.sources.files.catalog import PublishedCatalog
from tests.support.processes import require


async def served(catalog):
    """Each skill's files by id and path, once the official SDK has verified them and no URI has two meanings."""
    skills, meanings = {}, {}
    view = await catalog.view(ANYONE)
    assert len(view.by_uri) == len(view.by_id) == len(view.offers)
    for offer in view.offers:
        skill = Skill.model_validate(msgspec.to_builtins(check_entry(offer.entry)))
        skills[offer.id] = {}
        for path, file in offer.entry.by_path().items():
            data = skills[offer.id][path] = await catalog.read(offer, path, ANYONE)
            verify_file(skill, file.uri, data)
            assert meanings.setdefault(file.uri, data) == data
    return skills


async def publish(*sources, **options):
    """What `sources` serve, and the rules of their findings."""
    catalog = PublishedCatalog(sources, **options)
    return await served(catalog), sorted(finding.rule for finding in catalog.findings)


async def view_when(catalog, condition):
    """Wait through the catalog's changes for a view that meets `condition`."""
    with anyio.fail_after(20):
        while not condition(view := await catalog.view(ANYONE)):
            await catalog.changed()
    return view


def git(folder, *args):
    """Run git without the user's own settings."""
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "init.defaultBranch=main"]
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = [require("git"), "-C", str(folder), *identity, *args]
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder):
    """Commit all that is in `folder`, making it a repository if need be. Returns the commit."""
    git(folder, "init")
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "Change skills")
    return git(folder, "rev-parse", "HEAD")
