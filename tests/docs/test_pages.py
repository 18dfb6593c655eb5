"""The manual is current, its links lead somewhere, and the messages that it quotes exist."""

import ast
import re
import shutil
import subprocess
import sys

import pytest
import reference_pages
import yaml
from doc_examples import ROOT

from t2tflow._cli import prefect_run
from t2tflow._cli.parser import build_parser

DOCS = ROOT / "docs"


def test_the_generated_files_are_current():
    files = reference_pages.generated_files()
    stale = [file.name for file, text in files.items() if file.read_text(encoding="utf-8") != text]
    assert not stale, "Run `make docs`."


def test_every_option_of_every_command_is_explained():
    commands = (DOCS / "reference" / "commands.md").read_text()
    parameters = (DOCS / "reference" / "parameters.md").read_text()
    assert "|  |" not in commands + parameters, "An option has no help."
    for parser in (*build_parser()[1].values(), prefect_run.build_parser()):
        section = commands.partition(f"## {parser.prog}\n")[2].partition("\n## ")[0]
        listed = set(
            re.findall(r"--[\w-]+", section + parameters if "parameters.md" in section else section)
        )
        options = {option for option in parser._option_string_actions if option.startswith("--")}
        # `preview` takes --json only so that it can be given a run's options.
        assert options - listed <= {"--help", "--help-all", "--json"}


def build_site(directory):
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=200)


@pytest.mark.parametrize("link", ["tutorial.md#2-train", "gone.md", "tutorial.md#gone"])
def test_the_site_builds_unless_a_link_is_broken(link, tmp_path):
    shutil.copytree(DOCS, tmp_path / "docs")
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    with (tmp_path / "docs" / "index.md").open("a") as page:
        page.write(f"\n[One more link]({link})\n")
    done = build_site(tmp_path)
    assert bool(done.returncode) == ("gone" in link), done.stdout + done.stderr


def test_each_page_is_in_the_sites_navigation_and_in_the_index():
    sections = yaml.safe_load((ROOT / "mkdocs.yml").read_text())["nav"]
    listed = {page for section in sections for pages in section.values() for page in pages}
    linked = set(re.findall(r"\]\(([\w/-]+\.md)\)", (DOCS / "index.md").read_text()))
    assert listed == linked | {"index.md"} == {str(p.relative_to(DOCS)) for p in DOCS.rglob("*.md")}


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_the_links_outside_the_site_lead_to_a_page_and_its_heading(name):
    for path, anchor in re.findall(r"\]\(([^):#]+)#?([^):]*)\)", (ROOT / name).read_text()):
        headings = re.findall(r"(?m)^#+ (.*)", (ROOT / path).read_text().lower())
        assert anchor in ["", *(re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings)]


def test_the_messages_in_troubleshooting_are_real():
    texts = "\n".join(
        node.value
        for file in (*ROOT.glob("src/**/*.py"), *ROOT.glob("tasks/*.py"))
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    cells = re.findall(r"(?m)^\| (`.*?`) \|", (DOCS / "troubleshooting.md").read_text())
    parts = [part.strip() for cell in cells for part in re.split("`, `|[`…]", cell)]
    assert len(cells) > 30 and [part for part in parts if part not in texts] == []
