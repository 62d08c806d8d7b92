import html
import json
import os
import re
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.slow

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# The report allows no script, so an outer page measures it in frames of a phone's and a desktop's width.
MEASURE = """<script>
onload = () => document.body.innerText = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, root = page.documentElement, all = name => [...page.querySelectorAll(name)];
  const cut = text => {
    const [inner, outer] = [text, text.closest("svg")].map(node => node.getBoundingClientRect());
    return inner.left < outer.left - 2 || inner.right > outer.right + 2 || inner.bottom > outer.bottom + 2;
  };
  return {
    overflow: root.scrollWidth - root.clientWidth,
    scrolling: all(".scrolls").filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.innerText),
    title: page.title,
    injected: all("script, img, iframe, hr, em, #x").length,
    requests: frame.contentWindow.performance.getEntriesByType("resource").length,
    pictures: all("svg").map(svg => svg.getBoundingClientRect().width),
    cut: all("svg text").filter(cut).map(text => text.textContent),
    words: page.body.innerText,
  };
}));
</script>"""


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            "chromium is not on PATH; install it to test the page."
        )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []

    def run(source, flag):
        folder = tmp_path_factory.mktemp("chromium")
        (page := folder / "page.html").write_text(source, encoding="utf-8")
        command = [program, *FLAGS, *as_root, f"--user-data-dir={folder / 'profile'}", flag, page.as_uri()]
        return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180, check=True).stdout

    return run


@pytest.fixture(scope="module", params=["awkward", "awkward_monitoring"])
def page(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def measured(chromium, page):
    frames = [f'<iframe width="{width}" srcdoc="{html.escape(page.source)}"></iframe>' for width in (360, 1200)]
    dom = chromium(f'<!DOCTYPE html><meta charset="utf-8">{MEASURE}<body>{"".join(frames)}', "--dump-dom")
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))


def test_nothing_overflows_or_is_cut_off(measured, page, awkward):
    for view in measured:
        assert view["overflow"] == 0
        assert view["cut"] == view["scrolling"] == []
        assert len(view["pictures"]) >= (8 if page is awkward else 4)
        assert min(view["pictures"]) > 300


def test_names_are_shown_and_never_run(measured):
    for view in measured:
        assert view["injected"] == view["requests"] == 0
        assert view["title"] == "</title><iframe>"
        assert "<script>alert(1)</script>" in view["words"]


def test_it_prints_on_a_few_pages(chromium, page, tmp_path):
    chromium(page.source, f"--print-to-pdf={tmp_path / 'report.pdf'}")
    assert 3 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "report.pdf").read_bytes())) <= 10
