"""The source of each value of an example's call."""

import hashlib

from assay.protocol.bundle import Bundle
from assay.protocol.example_values import input_supplies, weight_supplies
from assay.protocol.model.sources import FileSource, LocalSource, NoSource
from assay.protocol.workload import load_workload
from tests.rules.black_boxes import LOCAL, add_example, decoder, generated, main_of, stored_file
from tests.rules.builders import SOME_DIGEST, steps_request


def weight_sources(make_sources):
    written = steps_request()
    written["weights"]["unused"] = {"type": "float[1]"}
    main_of(written)["weights"] = {"a": {"type": "float[1]"}, "b.c": {"type": "float[1]"}}
    add_example(written, weights={key: {"source": source} for key, source in make_sources(written).items()})
    request = load_workload(Bundle(written)).request
    return {
        weight.name: supply.source
        for weight, supply in weight_supplies(request, request.examples["one"]).items()
    }


def test_a_local_group_prefixes_each_port_and_leaves_the_slots_alone():
    sources = weight_sources(
        lambda _: {"*": LOCAL | {"digest": SOME_DIGEST}, "/functions/main/weights/a": LOCAL}
    )
    assert sources == {
        "a": LocalSource("mine"),
        "b.c": LocalSource("mine.b.c", SOME_DIGEST),
        "w0": NoSource(),
        "w1": NoSource(),
    }


def test_a_file_group_reads_each_slot_under_its_name():
    sources = weight_sources(
        lambda request: {"/weights/*": stored_file(request, "all", "sample"), "/weights/w1": LOCAL}
    )
    assert (sources["w0"], sources["w1"]) == (FileSource("all", "w0"), LocalSource("mine"))


def test_only_the_members_of_a_generated_group_get_derived_seeds():
    sources = weight_sources(lambda _: dict.fromkeys(["*", "a"], generated("uniform", 0, 1)))
    assert sources["a"].seed == 7
    assert sources["b.c"].seed == int(hashlib.sha256(b"\0\0\0\7b.c").hexdigest()[:8], 16)


def test_a_state_read_takes_the_value_of_its_slot():
    written = decoder()
    add_example(written, state={"cache": {"source": LOCAL}})
    request = load_workload(Bundle(written)).request
    supplies = input_supplies(request, request.examples["one"])
    assert {port: supply.source for port, supply in supplies.items()} == {
        "x": NoSource(),
        "past": LocalSource("mine"),
    }
