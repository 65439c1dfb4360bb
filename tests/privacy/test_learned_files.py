"""A bundle's graph is withheld exactly when that of the model's own file is."""

import pytest

import assay
from tests import fleets
from tests.formats.onnx_import.test_privacy import IN_ATTRIBUTES
from tests.privacy import forms
from tests.privacy.marks import Marks


@pytest.mark.parametrize("place", IN_ATTRIBUTES)
def test_an_upload_refuses_values_in_attributes_unless_weights_are_published(tmp_path, place):
    bundle = forms.bundle_of(IN_ATTRIBUTES[place], tmp_path / "fleet/bundle")
    (failure,) = assay.upload(bundle, tmp_path / "store").failures
    assert (failure.invalid, "publish_weights = true" in failure.message) == (True, True)
    assert fleets.files_of(tmp_path / "store/blobs") == {}
    assert assay.upload(bundle, tmp_path / "store", settings=assay.Settings(publish_weights=True)).manifest


def test_a_graph_in_the_request_is_withheld_and_the_revision_stays_the_same(tmp_path):
    marks, store = Marks(2), tmp_path / "store"
    bundle = forms.write_graph_inline(forms.bundle_of(forms.linear(marks, "linear"), tmp_path / "fleet/a"))
    (result,) = assay.nightly(bundle, store, settings=assay.Settings(workers=1)).models
    assert (result.status, result.revision_digest) == ("pass", assay.check(bundle).revision_digest)
    assert marks.found_under(store) == {}
    upload = assay.upload(bundle, store, settings=assay.Settings(publish_weights=True))
    assert [one.revision_digest for one in upload.bundles] == [result.revision_digest]
