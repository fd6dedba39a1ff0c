"""A table of any size grows in small steps, and reads as one dict would."""

from random import Random
from typing import NamedTuple

import pytest

from corral.fsm.store import containers
from corral.fsm.store.containers import Ledger
from support.counting import count_calls


class Row(NamedTuple):
    id: str
    create_index: int
    value: int = 0


@pytest.mark.parametrize("seed", range(10))
def test_a_ledger_reads_as_one_dict_and_keeps_few_small_ones(seed, monkeypatch):
    monkeypatch.setattr(containers, "SEGMENT_ROWS", 20)
    random, ledger, model, most_segments = Random(seed), Ledger(), {}, 0
    frozen = []
    for index in range(150):
        if random.random() < 0.4:
            frozen.append((ledger.frozen(), list(model.values())))
        rows = [Row(f"{random.getrandbits(40):x}", index) for _ in range(random.randint(1, 6))]
        ledger.add(rows)
        if index < 60 and random.random() < 0.8:
            model.update((row.id, row) for row in rows)
        else:
            ledger.take_back(rows)
        for row in random.sample(list(model.values()), min(len(model), 2)):
            model[row.id] = row._replace(value=index)
            ledger.update(model[row.id])
        gone = random.sample(list(model.values()), min(len(model), index % 2 if index < 60 else 5))
        ledger.remove(gone)
        for row in gone:
            del model[row.id]
            assert ledger.get(row.id) is None and row.id not in ledger.by_id

        assert list(ledger.by_id.values()) == list(model.values())
        assert list(ledger.by_id) == list(model) and len(ledger) == len(model)
        assert all(ledger[key] is ledger.get(key) is ledger.by_id[key] is row for key, row in model.items())
        assert list(ledger.scan()) == sorted(model.values(), key=lambda row: (row.create_index, row.id))
        sizes = list(map(len, ledger._rows.segments))
        assert max(sizes) <= 20
        most_segments = max(most_segments, len(sizes))
    assert most_segments > 4 and len(sizes) == 1
    assert frozen and all(list(read_late) == as_it_was for read_late, as_it_was in frozen)


def test_freezing_copies_only_a_segment_that_is_written_before_it_is_read(monkeypatch):
    monkeypatch.setattr(containers, "SEGMENT_ROWS", 10)
    ledger, copies = Ledger(), count_calls(monkeypatch, containers._Frozen, "save")
    for index in range(100):
        ledger.add([Row(f"{index:03}", index)])

    frozen = ledger.frozen()
    ledger.update(Row("041", 41, 1))
    ledger.update(Row("042", 42, 1))
    assert len(copies) == 1 and not any(row.value for row in frozen)

    del frozen
    ledger.update(Row("077", 77, 1))
    assert len(copies) == 1
