"""The spelling of ICD codes."""

import re
import unicodedata

ICD9, ICD10 = "ICD9", "ICD10"

_ICD10 = re.compile(r"([A-Z]\d[0-9A-Z])\.?([0-9A-Z]{0,4})")
_ICD9 = re.compile(r"(\d{3}|V\d\d|E\d{3})\.?(\d{0,2})")


def vocabulary_name(text: str | None) -> str:
    """Name a vocabulary's family: ICD10CM, ICD-10 and 10 are all ICD10. No vocabulary is the empty string."""
    name = re.sub(r"\.0$|[\W_]", "", text or "").upper()
    family = re.fullmatch(r"(?:ICD)?(9|10)(?:CM|GM|AM|CA|WHO)?", name)
    return f"ICD{family[1]}" if family else name


def dotted(code: str, vocabulary: str) -> str | None:
    """Spell an ICD code in capitals with its dot, or return None if it does not have that vocabulary's shape."""
    code = re.sub(r"[\s†*+!-]+$", "", unicodedata.normalize("NFKC", code).upper())
    if vocabulary == ICD9:
        # The dot shows where leading zeros were lost. Without it they cannot be restored.
        parts = _ICD9.fullmatch(re.sub(r"^\d{1,2}(?=\.)", lambda short: short[0].zfill(3), code))
    else:
        # Hospital records fill a three-character code to four with an X.
        parts = _ICD10.fullmatch(re.sub(r"(?<=^\w{3})\.?X$", "", code)) if vocabulary == ICD10 else None
    return parts and f"{parts[1]}.{parts[2]}".rstrip(".")


def category(code: str, vocabulary: str) -> str | None:
    """Roll an ICD code up to the part before its dot. With no vocabulary, a code that fits both is taken as ICD-10."""
    full = dotted(code, vocabulary) if vocabulary else dotted(code, ICD10) or dotted(code, ICD9)
    return full and full.partition(".")[0]


def bare(code: str, vocabulary: str) -> str:
    """Reduce a code to what all of its spellings share."""
    return (dotted(code, vocabulary) or unicodedata.normalize("NFKC", code).upper()).replace(".", "")
