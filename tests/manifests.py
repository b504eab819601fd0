"""The envelope of a manifest, as docs/formats.md describes it."""

import json

import numpy as np

BLOCK_BYTES = 4 << 20


def _crc_table():
    table = np.arange(256)
    for _ in range(8):
        table = (table >> 1) ^ (table & 1) * 0x82F63B78
    return table.tolist()


TABLE = _crc_table()


def crc32c(data, seed=0):
    crc = seed ^ 0xFFFFFFFF
    for byte in data:
        crc = (crc >> 8) ^ TABLE[(crc ^ byte) & 255]
    return f"{crc ^ 0xFFFFFFFF:08x}"


def checksums(data):
    return "".join(crc32c(data[at : at + BLOCK_BYTES]) for at in range(0, len(data), BLOCK_BYTES))


def envelope(kind, content, version=1):
    crc = crc32c(f"{kind} {version} {content}".encode())
    head = f'"format": "{kind}", "version": {version}, "crc32c": "{crc}"'
    return f'{{{head}, "content": {content}}}\n'


def read_manifest(folder):
    """Its format and its content, once the checksum is seen to match."""
    text = (folder / "manifest.json").read_text("utf-8")
    whole = json.loads(text)
    assert text == envelope(whole["format"], text.split('"content": ', 1)[1][:-2], whole["version"])
    return whole["format"], whole["content"]


def write_manifest(folder, kind, content):
    text = json.dumps(content, separators=(",", ":"))
    (folder / "manifest.json").write_text(envelope(kind, text), "utf-8")
