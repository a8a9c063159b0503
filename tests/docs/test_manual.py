"""The manual against the product: its `sh` and `python` blocks run from an installed wheel, and its links hold."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from dataclasses import asdict
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from skillward.limits import KIB, LIMITS, MIB
from tests.support.publishing import commit, git
from tests.support.skills import write_skill
from tests.support.terminal import typing

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")])
INTERPRETERS = {"sh": ["bash", "-euo", "pipefail"], "python": ["python"]}


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def snippets(page):
    return [
        (token.info, token.content) for token in tokens(page) if token.type == "fence" and token.info in INTERPRETERS
    ]


def name(page):
    return str(page.relative_to(ROOT))


def run(*words, stdin=subprocess.DEVNULL, **options):
    done = subprocess.run(list(map(str, words)), stdin=stdin, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{words}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def install(requirement, folder):
    """The `bin` of a new environment that has this Skillward, and borrows only its dependencies from ours."""
    venv.create(folder / "env", symlinks=True)
    python = folder / "env/bin/python"
    [packages] = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(sys.executable, "-m", "pip", "--python", python, "install", *offline, requirement)
    assert run(python, "-c", "import skillward; print(skillward.__file__)", cwd=folder).startswith(str(packages))
    return python.parent


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return install(*folder.glob("*.whl"), folder)


@pytest.fixture
def installed_by_git_url(tmp_path_factory):
    """The checkout may have no history, so the repository is a new one with the files that git would track."""
    folder = tmp_path_factory.mktemp("url")
    git(folder, "init", "--bare", "skillward.git")
    tree = [f"--git-dir={folder}/skillward.git", f"--work-tree={ROOT}"]
    git(ROOT, *tree, "add", "--all")
    git(ROOT, *tree, "commit", "-m", "Skillward")
    [requirement] = re.findall(r"^\$ pip install (git\+\S+)", README.read_text("utf-8"), re.MULTILINE)
    return install(requirement.replace("SKILLWARD_GIT_URL", (folder / "skillward.git").as_uri()), folder)


def new_user(installed, folder):
    """Where and with what environment a person runs the manual: an empty project, and a home of their own."""
    (folder / "work").mkdir()
    (folder / "user").mkdir()
    moved = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GIT_CONFIG_GLOBAL", "XDG_CONFIG_HOME")
    environment = {name: value for name, value in os.environ.items() if name not in moved}
    environment |= {"PATH": f"{installed}{os.pathsep}{os.environ['PATH']}", "HOME": str(folder / "user")}
    return {"cwd": folder / "work", "env": environment}


def run_snippets(page, folder, user):
    for number, (language, text) in enumerate(snippets(page)):
        (script := folder / f"snippet_{number}.{language[:2]}").write_text(text, "utf-8")
        run(*INTERPRETERS[language], script, **user)


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page) and page != README], ids=name)
def test_every_snippet_runs(page, installed, tmp_path):
    run_snippets(page, tmp_path, new_user(installed, tmp_path))


@pytest.mark.parametrize("how", ["installed", "installed_by_git_url"])
def test_the_readme_leads_from_a_repository_to_a_working_skill(how, request, tmp_path):
    user = new_user(request.getfixturevalue(how), tmp_path)
    repository = tmp_path / "forge/anthropics/skills"
    script = (
        write_skill(repository, "skills/pdf", {"scripts/pages.sh": "#!/bin/sh\necho 3 pages\n"}) / "scripts/pages.sh"
    )
    script.chmod(0o755)
    write_skill(repository, "skills/xlsx")
    commit(repository)
    (tmp_path / "user/.claude").mkdir()
    (tmp_path / "user/.gitconfig").write_text(f'[url "file://{tmp_path}/forge/"]\ninsteadOf = https://github.com/\n')
    git(user["cwd"], "init")
    commands = re.findall(r"^\$ ((?:skillward|git) .*)", README.read_text("utf-8"), re.MULTILINE)
    copies = user["cwd"] / ".claude/skills"

    def follow(start, *answers):
        command = commands.pop(0)
        assert command.startswith(start)
        with typing(answers) as terminal:
            return run("bash", "-c", command, stdin=terminal, **user)

    assert "Follow the steps." in follow("skillward install anthropics/skills", "a", "y")
    assert os.listdir(copies) == ["pdf"]
    follow("git add skillward.lock")
    script.write_text("#!/bin/sh\necho 4 pages\n")
    commit(repository)
    shutil.rmtree(copies)
    follow("skillward sync")
    assert run(copies / "pdf/scripts/pages.sh") == "3 pages\n"
    assert "echo 4 pages" in follow("skillward review", "s")
    follow("skillward deny")
    assert not (copies / "pdf").exists()
    assert re.search(r"(?s)approved.*installed.*denied", follow("skillward audit"))
    assert not commands
    run_snippets(README, tmp_path, user)


def test_the_pilot_runs_outside_the_checkout(installed, tmp_path):
    assert run(installed / "skillward", "pilot", "--yes", cwd=tmp_path).startswith("# Skillward pilot: passed")


def test_the_demo_installs_restores_and_denies(installed, tmp_path):
    environment = {"PATH": f"{installed}{os.pathsep}{os.environ['PATH']}", "HOME": str(tmp_path)}
    said = run("sh", ROOT / "examples/demo/run.sh", env=environment)
    assert re.search(r"(?s)Review notes.*Installed.*\n\d+ words\n.*report its total.\n.*Denied.*uninstall", said)
    assert not list(tmp_path.iterdir())


def anchors(page):
    parsed = tokens(page)
    titles = [parsed[index + 1].content for index, token in enumerate(parsed) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_every_link_leads_somewhere(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    for target in filter(None, (child.attrs.get("href") or child.attrs.get("src") for child in inline)):
        path, _, anchor = target.partition("#")
        if "://" not in target:
            found = page.parent / path if path else page
            assert found.exists(), target
            assert not anchor or anchor in anchors(found), target


def test_every_test_that_the_manual_cites_exists():
    cited = re.findall(r"`(tests/[\w/]+\.py)(?:::(\w+))?`", "".join(page.read_text("utf-8") for page in PAGES))
    assert cited
    for file, function in cited:
        assert f"def {function}" in (ROOT / file).read_text("utf-8"), (file, function)


def test_the_table_of_limits_is_the_code_s():
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+) ?(\w*) \|", (ROOT / "docs/limits.md").read_text("utf-8"), re.MULTILINE)
    units = {"": 1, "KiB": KIB, "MiB": MIB}
    assert {name: int(value.replace(",", "")) * units[unit] for name, value, unit in rows} == asdict(LIMITS)
