"""Toolbox's answer to a call, decoded no further than it is read."""

import msgspec

from . import postgres


class Block(msgspec.Struct, gc=False):
    text: msgspec.Raw


_encode, _decode_texts = msgspec.json.Encoder().encode, msgspec.json.Decoder(list[str]).decode


class Reply(msgspec.Struct, rename="camel", gc=False):
    """An answer to `tools/call` that is all text. A block stays a slice of the reply until it is asked for."""

    content: list[Block]
    is_error: bool = False

    def __len__(self) -> int:
        return len(self.content)

    def starts_with_objects(self, count: int) -> bool:
        """Whether its blocks are JSON objects, as rows are. Of more than `count`, only the first is looked at."""
        blocks = self.content if len(self.content) <= count else self.content[:1]
        for block in blocks:  # noqa: SIM110
            if bytes(memoryview(block.text)[:2]) != b'"{':
                return False
        return True

    def __getitem__(self, part: slice) -> list[str]:
        data = _encode([block.text for block in self.content[part]]).decode(errors="replace")
        return list(map(postgres.as_text, _decode_texts(data))) if postgres.MARK in data else _decode_texts(data)
