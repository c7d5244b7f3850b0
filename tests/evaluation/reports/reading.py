"""Reads a report back."""

import csv
from html.parser import HTMLParser


def rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


class Page(HTMLParser):
    def __init__(self, directory):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed((directory / "report/report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data
