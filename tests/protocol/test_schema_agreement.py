"""The typed model against the two published schemas, as an independent validator reads them."""

import json

import jsonschema_rs
import pytest

from assay.protocol.bundle import Bundle
from assay.protocol.model.graph import GraphDocument
from assay.protocol.shapes import Reading
from assay.protocol.structure import read_graph, read_request, resembles
from assay.protocol.workload import load_workload
from tests.protocol.mutations import members, mutants, seeds

BEYOND_JSON_SCHEMA = ("SCHEMA.REFERENCE_NOT_FOUND", "SCHEMA.SET_UNSORTED")


@pytest.fixture(scope="module")
def workload_schema(shared):
    return json.loads((shared / "spec/workload.schema.json").read_text())


def structural_faults(read):
    reading = Reading()
    read(reading)
    return [finding for finding in reading.findings if finding.code not in BEYOND_JSON_SCHEMA]


@pytest.mark.parametrize("seed", range(2))
def test_a_request_is_sound_exactly_when_the_schema_says_so(workload_schema, seed):
    validator, verdicts = jsonschema_rs.Draft202012Validator(workload_schema, offline=True), set()
    for request in (mutant.request for mutant in mutants(seed, count=1500, most_changes=1)):
        faults = structural_faults(lambda reading, request=request: read_request(request, reading))
        # The schema forbids a null content in words only.
        faults = [
            fault
            for fault in faults
            if not (fault.code == "SCHEMA.ABSENT_ONLY" and fault.pointer.endswith("/content"))
        ]
        assert validator.is_valid(request) == (not faults), (faults, json.dumps(request))
        verdicts.add(not faults)
    assert verdicts == {True, False}


def test_a_graph_is_sound_exactly_when_the_schema_says_so(shared):
    schema = json.loads((shared / "spec/graph.schema.json").read_text())
    # Assay's two departures: a tensor can hold any text, and an int64 in digits has to fit an int64.
    schema["$defs"]["Tensor"]["properties"]["values"]["anyOf"][0]["items"]["anyOf"].append({"type": "string"})
    schema["$defs"]["Int64"]["anyOf"][1]["not"] = {"enum": [str(2**63), str(2**64 - 1)]}
    validator, verdicts = jsonschema_rs.Draft202012Validator(schema, offline=True), set()
    for mutant in mutants(2, count=3000, most_changes=1):
        contents = (holder[key] for holder, key in members(mutant.request) if key == "content")
        for graph in (content for content in contents if resembles(content, GraphDocument)):
            faults = structural_faults(lambda reading, graph=graph: read_graph(graph, (), reading))
            assert validator.is_valid(graph) == (not faults), (faults, json.dumps(graph))
            verdicts.add(not faults)
    assert verdicts == {True, False}


class Defaults:
    """Fills in defaults from the schema alone."""

    def __init__(self, schema):
        self.schema, self.validators = schema, {}

    def fill(self, value, part):
        if "$ref" in part:
            return self.fill(value, self.schema["$defs"][part["$ref"].rpartition("/")[2]])
        if options := part.get("anyOf", part.get("oneOf")):
            return self.fill(value, next(option for option in options if self.fits(value, option)))
        if isinstance(value, list) and "items" in part:
            return [self.fill(item, part["items"]) for item in value]
        if not isinstance(value, dict):
            return value
        fields = part.get("properties", {})
        value = {key: field["default"] for key, field in fields.items() if "default" in field} | value
        other = part.get("additionalProperties") or {}
        return {key: self.fill(member, fields.get(key, other)) for key, member in value.items()}

    def fits(self, value, option):
        if id(option) not in self.validators:
            whole = option | {"$defs": self.schema["$defs"]}
            self.validators[id(option)] = jsonschema_rs.Draft202012Validator(whole, offline=True)
        return self.validators[id(option)].is_valid(value)


def test_elaboration_fills_just_the_defaults_of_the_schema(workload_schema):
    defaults = Defaults(workload_schema)
    for seed in seeds():
        workload = load_workload(seed)
        assert defaults.fill(workload.elaborated(), workload_schema) == workload.elaborated()
        # Under a "*" entry, a term that is spelled out wins over the shared one.
        if all(key != "*" for _, key in members(seed.request)):
            spelled_out = Bundle(defaults.fill(seed.request, workload_schema), seed.objects)
            assert load_workload(spelled_out).digests == workload.digests
