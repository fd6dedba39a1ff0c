"""Reads an answer of `/v1/metrics` with Prometheus's own parser."""

import re

from prometheus_client.parser import text_string_to_metric_families

from support.commands import CHECKOUT

PROMETHEUS = "metrics?format=prometheus"


class Scraped:
    def __init__(self, text):
        self.text = text
        # The parser would add `_total` to the name of each of Nomad's counters.
        families = text_string_to_metric_families(text.replace(" counter\n", " untyped\n"))
        self.samples = [each for family in families for each in family.samples]
        series = [(each.name, *sorted(each.labels.items())) for each in self.samples]
        assert len(set(series)) == len(series), "a series is there twice"

    def where(self, name, **labels):
        return [each for each in self.samples if each.name == name and labels.items() <= each.labels.items()]

    def value(self, name, **labels):
        [found] = self.where(name, **labels)
        return found.value

    def by(self, name, label, **labels):
        return {each.labels[label]: each.value for each in self.where(name, **labels)}

    def undocumented(self):
        """Lists the names that the manual lacks. It writes `a_{b,c}` for `a_b` and `a_c`."""
        page, known = (CHECKOUT / "docs/reference/metrics.md").read_text(), set()
        for start, choices, end in re.findall(r"`(\w+)(?:\{([\w,]+)\}(\w*))?`", page):
            known.update(start + each + end for each in choices.split(","))
        return [each for each in re.findall(r"^# TYPE (\w+)", self.text, re.MULTILINE) if each not in known]


async def scrape(api):
    reply = await api.call("GET", PROMETHEUS)
    assert reply.status == 200, reply.text
    return Scraped(reply.text)
