"""The HTML report, as a browser sees it."""
import collections
import html.parser
import os
import subprocess

from reports import TRACES, save
from support import cmwatch


class Page(html.parser.HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags = collections.Counter()
        self.attributes = set()
        self.bars = collections.Counter()
        self.text = ""
        self.plot = None
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags[tag] += 1
        self.attributes |= attributes.keys()
        if tag == "svg":
            self.plot = attributes["id"]
        if tag == "rect":
            self.bars[self.plot, attributes["class"]] += 1

    def handle_data(self, data):
        self.text += data


def in_browser(directory, *arguments):
    path = save(directory, cmwatch("analyze", "--format", "html", *arguments).stdout, "report.html")
    command = ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
               "--disable-background-networking", "--disable-component-update", "--disable-sync",
               f"--user-data-dir={directory / 'profile'}", *(["--no-sandbox"] if os.geteuid() == 0 else []),
               "--dump-dom", path.as_uri()]
    return Page(subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout)


def test_the_plots_show_the_input(tmp_path):
    page = in_browser(tmp_path, TRACES / "storm.txt", TRACES / "nvme.txt")
    assert "destroy timed out" in page.text and "42 on 14 ids" in page.text
    assert page.bars["spans", "timeouts"] == 14
    for bars in [("activity", "established"), ("activity", "failed"), ("activity", "timeouts"), ("latency", "tail")]:
        assert page.bars[bars] > 0
    assert not page.attributes & {"src", "href"}


def test_text_from_a_trace_stays_text(tmp_path):
    process, device = "<script>x</script>", '"><img/src=x>'
    text = (TRACES / "unreachable.txt").read_text().replace("rping", process).replace("rxe0", device)
    page = in_browser(tmp_path, "--timeline", save(tmp_path, text, "<b>name"))
    assert not page.tags.keys() & {"script", "img", "b"}
    assert process in page.text and device in page.text and "<b>name" in page.text
