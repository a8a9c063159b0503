"""The manual against the product: its `sh` and `python` blocks run from an installed wheel, and its links hold."""

import os
import re
import subprocess
import sys
import sysconfig
import venv
from dataclasses import asdict
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from skillward.limits import KIB, LIMITS, MIB

ROOT = Path(__file__).parents[2]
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


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{words}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `bin` of an environment that has the built wheel, and borrows only its dependencies from this one."""
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    venv.create(folder / "env", symlinks=True)
    python = folder / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *folder.glob("*.whl"))
    [packages] = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import skillward; print(skillward.__file__)", cwd=folder).startswith(str(packages))
    return python.parent


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=name)
def test_every_snippet_runs(page, installed, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "user").mkdir()
    environment = os.environ | {"PATH": f"{installed}{os.pathsep}{os.environ['PATH']}", "HOME": str(tmp_path / "user")}
    for number, (language, text) in enumerate(snippets(page)):
        (script := tmp_path / f"snippet_{number}.{language[:2]}").write_text(text, "utf-8")
        run(*INTERPRETERS[language], script, cwd=tmp_path / "work", env=environment)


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
