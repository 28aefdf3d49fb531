import re

from hypothesis import given, settings
from hypothesis import strategies as st

from dstui.common.text import coloured, plain


@settings(derandomize=True)
@given(st.text("\x1b[]0;?mcJ\x07\x9b\\P a"))
def test_only_colours_survive(text):
    assert not re.search("[\x1b\x07\x9b]", plain(text))
    assert not re.search("[\x1b\x07\x9b]", re.sub(r"\x1b\[[0-9;]*m", "", coloured(text)))
