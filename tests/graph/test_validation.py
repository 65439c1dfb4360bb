import onnx_ir as ir
import pytest

from assay.graph import validate
from tests.graph.graphs import Built


def rewire(reader, value):
    return lambda built: built.node(reader).replace_input_with(0, built[value] if value else ir.val("lost"))


def rename(old, new):
    return lambda built: setattr(built[old], "name", new)


def share_a_branch(built):
    attributes = built.node("e").attributes
    built.node("f").replace_input_with(0, None)
    attributes["else_branch"] = ir.AttrGraph("else_branch", attributes["then_branch"].value)


def hide_behind_an_input(built):
    built.node("t").graph.inputs.append(ir.val("a"))


@pytest.mark.parametrize(
    ("damage", "kinds"),
    [
        (lambda built: None, []),
        (rename("d", "t"), []),
        (rewire("d", None), ["undefined_value"]),
        (rewire("y", "t"), ["out_of_scope"]),
        (rewire("d", "t"), ["out_of_scope"]),
        (hide_behind_an_input, ["out_of_scope"]),
        (rewire("a", "a"), ["cycle"]),
        (rewire("d", "i"), ["cycle"]),
        (rewire("a", "b"), ["unsorted"]),
        (rename("b", "a"), ["duplicate_name"]),
        (rename("t", "b"), ["duplicate_name"]),
        (lambda built: setattr(built.node("b"), "name", "a"), ["duplicate_name"]),
        (rename("b", ""), ["unnamed_value"]),
        (lambda built: built.graph.inputs.append(built["x"]), ["bad_input"]),
        (lambda built: built.graph.initializers.add(ir.val("w")), ["bad_initializer"]),
        (lambda built: built.graph.outputs.append(ir.val("z")), ["undefined_output"]),
        (lambda built: built.node("t").graph.outputs.append(built["b"]), ["undefined_output"]),
        (lambda built: built.graph.remove(built.node("b")), ["undefined_value", "stale_use"]),
        (share_a_branch, ["shared_subgraph"]),
        (lambda built: setattr(built.node("d"), "domain", "unheard.of"), ["bad_opset"]),
        (lambda built: built.graph.opset_imports.update({"": 2**40}), ["bad_opset"]),
    ],
)
def test_each_defect_is_found_once(damage, kinds):
    built = Built()
    damage(built)
    assert [defect.kind for defect in validate(built.model)] == kinds


def test_every_defect_is_returned_with_its_node():
    built = Built("(float[2] x) => (float[2] z) { a = Neg(b) b = Neg(a) c = Neg(d) d = Neg(c) e = Neg(q) }")
    defects = validate(built.graph)
    assert [defect.kind for defect in defects] == ["undefined_output", "undefined_value", "cycle", "cycle"]
    assert defects[1].node is built.node("e")


def test_calls_must_name_an_overload_fit_it_and_end():
    built = Built("""(float[2] x) => (float[2] y) { a = local.F:none(x) b = local.F(a, a) y = local.F(b) }
        <domain: "local", opset_import: ["local": 1]> F (p) => (q) { q = local.F(p) }""")
    assert [defect.kind for defect in validate(built.model)] == ["bad_call", "bad_call", "cycle"]
