import gzip

import pytest

from dstui.files.decoding import Decoder


@pytest.mark.parametrize("encode", [str.encode, lambda t: t.encode("utf-16"), lambda t: gzip.compress(t.encode())])
def test_every_form_decodes_alike_a_byte_at_a_time(encode):
    decoder, text = Decoder(), "é█\nline\n"
    assert b"".join(block for byte in encode(text) for block in decoder.decode(bytes([byte]))).decode() == text
