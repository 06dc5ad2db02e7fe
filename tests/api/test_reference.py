import re

import pytest

from tests.harness import ROOT
from warmline.api.reference import render

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_protocol_page_is_what_make_docs_gives():
    page = (ROOT / "docs/protocol.md").read_text()
    assert page == render(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
