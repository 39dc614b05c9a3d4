"""A safetensors file that notices its own damage: its metadata begins with the CRC-32 of all that follows."""

import json
import re
import zlib
from pathlib import Path

_SEAL = re.compile(rb'.{8}\{"__metadata__":\{"crc32":"(.{8})', re.DOTALL)
_START = b'{"__metadata__":{"crc32":"'
_SEALED_FROM = 8 + len(_START) + 8


def seal(content: bytes) -> bytes:
    """Of a file that has metadata. Any reader of safetensors still opens the result."""
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    metadata = {"crc32": "0" * 8} | dict(sorted(header.pop("__metadata__").items()))
    text = json.dumps({"__metadata__": metadata} | header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    rest, tensors = text[_SEALED_FROM - 8 :], memoryview(content)[end:]
    checksum = zlib.crc32(tensors, zlib.crc32(rest))
    return b"".join([len(text).to_bytes(8, "little"), _START, b"%08x" % checksum, rest, tensors])


def is_intact(path: Path) -> bool:
    """A file without a checksum, as other programs write it, passes."""
    with path.open("rb") as file:
        stated, checksum = _SEAL.match(file.read(_SEALED_FROM)), 0
        while stated and (block := file.read(2**18)):
            checksum = zlib.crc32(block, checksum)
    return stated is None or stated[1] == b"%08x" % checksum
