"""The pytest plugin of `make test-lowest`: what the tests ask of ONNX Runtime that its oldest release lacks.

Assay validates on whichever release a team ships, so it allows releases with faults of their own.
"""

import logging
import sys
from importlib import import_module
from unittest.mock import patch

import pytest

import assay  # noqa: F401  (switches telemetry off before ONNX Runtime is imported)

# By cause, a part of each test's id.
EXPECTED_FAILURES = {
    "it stops at opset 21 and IR version 10": [
        "test_every_element_type_goes_in_and_comes_out[",
        "test_the_runtime_takes_every_element_type_it_knows[",
        "test_a_fused_operators_mask_is_open_and_covers_its_cache[int32[b,m]-com.microsoft.MultiHead",
        "test_a_fused_operators_mask_is_open_and_covers_its_cache[bool[n,m]-Attention",
        "test_a_model_that_does_not_load_is_invalid_or_unsupported[(bfloat16",
        "test_a_static_value_is_rounded_and_saturated_as_onnx_defines[",
        "test_a_weight_is_its_codes_less_the_zero_point_times_the_scale[",
    ],
    "it cannot pass a type that numpy lacks": [
        "test_every_kind_of_value_goes_there_and_comes_back",
        "test_strings_and_sequences_can_feed_a_model_that_returns_bfloat16",
        "test_the_tracer_agrees_with_a_whole_graph_run[bfloat16]",
        "test_a_value_of_any_float_type_is_divided_in_that_type[bfloat16",
    ],
    "it cannot add int16 values": ["test_the_first_night_pairs_and_judges[add_int16/"],
    "its 4-bit quantizer writes scales in a shape that the test cannot spoil": [
        "test_each_kind_of_planted_fault_is_caught_and_named[dense-4 bits]"
    ],
    "it does not say where it places nodes": ["test_nodes_that_fall_back_to_the_cpu_are_recorded"],
    "it calls the wrong overload of a function": ["test_overloads_and_reference_attributes_come_back"],
    "its kernel treats small extents differently": [
        "test_a_rule_agrees_with_the_runtime[y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads",
        "test_a_rule_agrees_with_the_runtime[a, b, y = Split<axis = 3, num_outputs = 3>",
        'test_a_rule_agrees_with_the_runtime[y = Pad<mode = "reflect">',
    ],
    "its int8 results differ from the figure that the test reads": [
        "test_a_model_opens_by_keyboard_with_its_errors_and_trends"
    ],
}


def pytest_configure():
    """The tests import the 4-bit quantizer by the name that it has from 1.22."""
    with patch.object(logging, "basicConfig"):  # The import would switch every logger's INFO lines on.
        quantizer = import_module("onnxruntime.quantization.matmul_4bits_quantizer")
    quantizer.MatMulNBitsQuantizer = quantizer.MatMul4BitsQuantizer
    sys.modules["onnxruntime.quantization.matmul_nbits_quantizer"] = quantizer


def pytest_collection_modifyitems(items):
    for cause, parts in EXPECTED_FAILURES.items():
        for item in items:
            if any(part in item.nodeid for part in parts):
                item.add_marker(pytest.mark.xfail(reason=f"On this ONNX Runtime, {cause}."))
