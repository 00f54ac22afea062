"""An estimate of a text's tokens that needs no tokenizer."""

import math
import string


def _byte_kinds() -> bytes:
    """A table from each UTF-8 byte to a letter for its kind."""
    kinds = bytearray(b"." * 128 + b"-" * 64 + b"B" * 32 + b"C" * 16 + b"D" * 16)
    for members, kind in (
        (string.ascii_lowercase, "a"),
        (string.ascii_uppercase, "A"),
        (string.digits, "0"),
        (" \t", " "),
    ):
        for member in members:
            kinds[ord(member)] = ord(kind)
    return bytes(kinds)


_KINDS = _byte_kinds()

# Tokens for each occurrence. A change of kind inside a word starts a new token, which is what makes
# hashes, base64 and camelCase dear.
_WEIGHTS = (
    (b"a", 0.25),
    (b"A", 0.25),
    (b" ", 0.08),
    (b".", 0.5),
    (b"0", 0.4),
    (b"aA", 1.0),
    (b"a0", 1.0),
    (b"0a", 0.5),
    (b"A0", 1.0),
    (b"B", 0.45),  # two-byte characters: accents, Cyrillic, Greek, Arabic, Hebrew
    (b"C", 1.0),  # three-byte: Chinese, Japanese, Korean, Indic scripts
    (b"D", 2.0),  # four-byte: emoji and rare ideographs
)


def count_tokens(text: str) -> int:
    """About how many tokens a current model would see in `text`, in any script."""
    kinds = text.encode("utf-8", "surrogatepass").translate(_KINDS)
    return math.ceil(sum(kinds.count(kind) * weight for kind, weight in _WEIGHTS))
