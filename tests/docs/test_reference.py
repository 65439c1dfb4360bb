"""The reference says what the code does, and can be found."""

import pytest

from assay.cli.arguments import build_parser
from scripts.write_reference import FOLDER, MARK, PAGES, up_to_date
from tests.docs.test_links import ROOT, links_of, target_of
from tests.test_public_api import command_line


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_up_to_date(name):
    assert (FOLDER / name).read_text(encoding="utf-8") == up_to_date(name), "Run `make reference`."


def test_every_command_has_a_row_and_every_flag_is_under_its_command():
    by_hand, _, generated = (FOLDER / "commands.md").read_text(encoding="utf-8").partition(MARK)
    sections = {section.partition("\n")[0]: section for section in generated.split("\n## ")}
    for line in command_line(build_parser()):
        _, _, command, *words = line.split()
        if words and words[0].startswith("--") and words[0] != "--help":
            assert f"(#assay-{command})" in by_hand
            assert words[0] in sections[f"assay {command}"]


@pytest.mark.parametrize(
    ("index", "folder"), [("README.md", "guides"), ("docs/reference/README.md", "reference")]
)
def test_every_page_is_in_its_index(index, folder):
    listed = {target_of(ROOT / index, link) for link in links_of(ROOT / index)}
    assert set((ROOT / "docs" / folder).glob("*.md")) - listed - {ROOT / index} == set()
