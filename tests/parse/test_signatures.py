import pytest

from dstui.diagnose.explain import CAUSES
from dstui.parse import catalog

SIGNATURES = catalog.bundled().signatures


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.id)
def test_a_signature_wins_its_examples_and_not_its_counter_examples(signature):
    assert signature.examples
    assert (signature.cause in CAUSES) == (signature.role in ("cause", "symptom"))
    for example in signature.examples:
        assert catalog.bundled().match(example)[0] == signature
    for example in signature.counter_examples:
        assert catalog.bundled().match(example)[0] != signature


def test_ids_are_unique():
    assert len({signature.id for signature in SIGNATURES}) == len(SIGNATURES)
