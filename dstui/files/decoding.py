"""People keep logs gzipped or in UTF-16. Everything above this module sees UTF-8."""

import codecs
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

_GZIP = b"\x1f\x8b"
_BINARY_STARTS = (b"PK\x03\x04", b"\x7fELF", b"\x89PNG", b"%PDF", b"\x93NUMPY", b"\x89HDF", b"GGUF")
_BLOCK = 1 << 20
_SAMPLE = 1 << 14  # bytes by which a file is judged to be text
_ALWAYS_INFLATED = 256 << 20
_HIGHEST_RATIO = 300  # real logs reach 10 to 100


class Decoder:
    """A decoder recognises the form from the first two bytes."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self._read = 0
        self._inflated = 0
        self._start: bytes | None = b""  # None once the form is known
        self._zip: zlib._Decompress | None = None
        self._inner: Decoder | None = None
        self._utf16: codecs.IncrementalDecoder | None = None

    @property
    def transforms(self) -> bool:
        return bool(self._inner or self._utf16)

    def decode(self, data: bytes) -> Iterator[bytes]:
        if self._start is not None:
            data = self._start + data
            if data in (b"", b"\x1f", b"\xff", b"\xfe"):  # the next byte decides
                self._start = data
                return
            self._start = None
            self._recognise(data)
        if self._inner:
            for block in self._unzip(data):
                yield from self._inner.decode(block)
        elif self._utf16:
            yield self._utf16.decode(data).encode()
        else:
            yield data

    def _recognise(self, start: bytes) -> None:
        if start.startswith(_GZIP):
            self._zip = zlib.decompressobj(wbits=31)
            self._inner = Decoder()
        elif start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            self._utf16 = codecs.getincrementaldecoder("utf-16")("replace")

    def _unzip(self, data: bytes) -> Iterator[bytes]:
        self._read += len(data)
        while self._zip and not self.problem:
            if self._zip.eof:  # `cat a.gz b.gz` is a valid gzip file
                self._zip = zlib.decompressobj(wbits=31)
            try:
                block = self._zip.decompress(data, _BLOCK)
            except zlib.error:
                self.problem = "its compressed data is damaged or followed by other data"
                return
            self._inflated += len(block)
            if self._inflated > max(_ALWAYS_INFLATED, _HIGHEST_RATIO * self._read):
                self.problem = (
                    f"it unpacks to over {_HIGHEST_RATIO} times its size, so the rest was left; unpack it first"
                )
                return
            yield block
            data = self._zip.unused_data if self._zip.eof else self._zip.unconsumed_tail
            if not data and len(block) < _BLOCK:
                return


def looks_like_text(path: Path) -> bool:
    with path.open("rb") as file:
        return is_text(file.read(_SAMPLE))


def is_text(start: bytes) -> bool:
    decoder = Decoder()
    sample = next((block for block in decoder.decode(start) if block), b"")[:_SAMPLE]
    if sample.startswith(_BINARY_STARTS) or (decoder.problem and not sample):
        return False
    # Long runs of NUL are holes, which a crash or a rotation leaves in real logs.
    text = re.sub(rb"\0{64,}", b"", sample).decode(errors="replace")
    if not text:  # the file is empty, or starts with a long hole
        return len(sample) in (0, _SAMPLE)
    odd = len(re.findall(r"[\x00-\x06\x0e-\x1a\x1c-\x1f\ufffd]", text))
    return odd <= len(text) // 10
