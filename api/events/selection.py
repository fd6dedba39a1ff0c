"""Which events a reader gets."""

from dataclasses import dataclass

from corral.api.call import ALL_NAMESPACES, Call
from corral.api.findings import did_you_mean, invalid, quoted
from corral.api.views.events import Label
from corral.server.history import EVENT_TOPICS, EventTopic

ANY = "*"


@dataclass(frozen=True, slots=True)
class Selection:
    namespace: str
    keys: dict[EventTopic, set[str]]  # of each topic that is wanted

    def admits(self, label: Label) -> bool:
        """Every event of a wanted topic passes through here."""
        if label.namespace and self.namespace not in (ALL_NAMESPACES, label.namespace):
            return False
        keys = self.keys[label.topic]
        return ANY in keys or label.key in keys or not keys.isdisjoint(label.filter_keys or ())


def read_selection(call: Call) -> Selection:
    keys: dict[EventTopic, set[str]] = {}
    for asked in list(filter(None, call.query.getall("topic", ()))) or [ANY]:
        name, _, key = asked.partition(":")
        if not (topics := [topic for topic in EVENT_TOPICS if name in (ANY, topic)]):
            raise invalid(
                f"Invalid topic query: corral has the topics {', '.join(EVENT_TOPICS)}, "
                f"and not {quoted(name)}{did_you_mean(name, EVENT_TOPICS)}"
            )
        for topic in topics:
            keys.setdefault(topic, set()).add(key or ANY)
    return Selection(call.namespace, keys)
