import re

import pytest

from dstui.common.causes import CAUSE_IDS
from dstui.diagnose.causes.registry import CAUSES, explainer_of
from dstui.logs import catalog
from tests.support.harness import ROOT
from tests.support.logs import diagnosis_of, kills, traceback

SIGNATURES = catalog.bundled().signatures
EXPLAINING = [signature for signature in SIGNATURES if signature.cause and "(?P<signal>" not in (signature.regex or "")]


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.id)
def test_a_signature_wins_its_examples_and_not_its_counter_examples(signature):
    assert catalog.bundled().failed_examples(signature) == []


@pytest.mark.parametrize("signature", EXPLAINING, ids=lambda signature: signature.id)
def test_each_example_leads_to_its_cause_with_evidence_and_something_to_do(signature):
    for example in signature.examples:
        is_exception = re.match(r"[\w.]+(?:Error|Exception|Interrupt|Quit)\b", example)
        found = diagnosis_of((traceback(example) if is_exception else example + "\n") + kills(1))
        assert found.cause == signature.cause
        assert found.evidence[0].text in example
        assert found.fixes


def test_ids_are_unique():
    assert len({signature.id for signature in SIGNATURES}) == len(SIGNATURES)


def test_the_code_and_the_page_of_causes_know_the_same_causes():
    page = (ROOT / "docs" / "causes.md").read_text()
    assert re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE) == list(CAUSE_IDS)
    assert set(CAUSES) == set(CAUSE_IDS)
    assert [explainer_of(cause).__name__ for cause in CAUSES] == list(CAUSES)
    assert {signature.cause for signature in SIGNATURES} - {None} == set(CAUSE_IDS) - {"unknown"}


def test_an_ids_spelling_says_nothing_about_where_its_line_comes_from():
    raised = "triton.runtime.errors.OutOfResources: out of resource: shared memory, Required: 9, Hardware limit: 8."
    found = diagnosis_of({"a.log": traceback(raised) + kills(1), "b.log": "hello\n"})
    assert (found.cause, found.confidence) == ("cuda_kernel_error", "certain")
