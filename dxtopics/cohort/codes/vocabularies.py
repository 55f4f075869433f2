"""Each vocabulary's rules for case, dots, national spellings and which codes lie above which."""

import re
from functools import cache


class Vocabulary:
    """A coding system with no rules of its own: any text is a code, and no code lies above another."""

    def __init__(self, name: str) -> None:
        self.name = name

    def spell(self, code: str) -> str | None:
        """Return the one spelling of a code that is known to be of this vocabulary, or None if it cannot be."""
        return code

    def has_shape(self, code: str) -> bool:
        """Tell whether a code of unstated vocabulary could be of this one. National spellings do not count."""
        return False

    def lineage(self, spelled: str) -> list[str]:
        """Return the keys under which a map may list a code: its own, and then those above it, nearest first."""
        return [spelled.upper().replace(".", "")]

    def category(self, spelled: str) -> str | None:
        """Return what `roll_up` cuts a code to, if this vocabulary has such a level."""
        return None


class _Icd(Vocabulary):
    """A category, and then perhaps a dot and finer digits. The dot may be left out, but never stands elsewhere."""

    _SHAPE: re.Pattern[str]
    _NATIONAL: re.Pattern[str]
    # Daggers, asterisks and the like mark a code's role in a pair, and dashes fill unused places.
    _MARKS = re.compile(r"[\s†‡*+!#.-]+$")
    # Some exports write the disease's name after its code.
    _NAME = re.compile(r"[\s:]\s*(?=.*[^\W\d_]{3}).*", re.DOTALL)

    def spell(self, code: str) -> str | None:
        parts = self._NATIONAL.fullmatch(self._MARKS.sub("", self._NAME.sub("", code)).upper())
        return parts and f"{parts[1].zfill(3)}.{parts[2] or ''}".rstrip(".")

    def has_shape(self, code: str) -> bool:
        return bool(self._SHAPE.fullmatch(code.upper()))

    def lineage(self, spelled: str) -> list[str]:
        category, _, digits = spelled.partition(".")
        return [category + digits[:size] for size in range(len(digits), -1, -1)]

    def category(self, spelled: str) -> str | None:
        return spelled.partition(".")[0]


class _Icd10(_Icd):
    _SHAPE = re.compile(r"[A-Z]\d[0-9A-Z](\.?[0-9A-Z]{1,4}|\.-?|-)?[†*+!]?")
    _NATIONAL = re.compile(
        r"""
        D?                                        # Denmark puts a D before every diagnosis: DI109.
        ([A-Z]\d[0-9A-Z])
        (?: \.?X[AD]?                             # Britain fills a three-character code with an X: I10X.
          | [.,]?([0-9A-Z]{1,4}|\d?\+\d{1,2})     # France holds an empty place with a plus, so R53.+0 is not R53.0.
        )?
        (?: (?:\.?-)?[†*+!]?\ ?(?:[GZ]?\ ?[LRB]?|[LRB]\ ?[GZ])  # Germany adds "confirmed" or "past", and a side.
          | [ -][AD]                              # Britain's sixth character stands for an asterisk or a dagger.
        )
        """,
        re.VERBOSE,
    )


class _Icd9(_Icd):
    # External causes are E000 to E030 and E800 to E999, so E119 and E780 can only be ICD-10.
    _CATEGORY = r"\d{3}|V\d\d|E(?:0[0-2]\d|030|[89]\d\d)"
    _SHAPE = re.compile(rf"({_CATEGORY}|\d\d?(?=\.\d))\.?\d{{0,2}}")
    # A dot shows where leading zeros were lost. Sweden and Finland end their codes in a letter: 410A, 4109A.
    _NATIONAL = re.compile(rf"({_CATEGORY}|\d\d?(?=\.))\.?(\d{{0,2}}|\d?[A-X])")


class _Read(Vocabulary):
    """Five characters, filled with dots, and perhaps two more for a synonym. Upper and lower case differ."""

    _CODE = re.compile(r"([0-9A-Za-z.]{5})(?:\d[0-9A-Za-z])?|([0-9A-Za-z][0-9A-Za-z.]{0,3})")

    def spell(self, code: str) -> str | None:
        parts = self._CODE.fullmatch(code)
        spelled = parts and (parts[1] or parts[2]).ljust(5, ".")
        return spelled if spelled and re.fullmatch(r"\.?\w+\.*", spelled) else None

    def has_shape(self, code: str) -> bool:
        return len(code) in (5, 7) and bool(re.search(r"\d", code)) and self.spell(code) is not None

    def lineage(self, spelled: str) -> list[str]:
        stem = spelled.rstrip(".")
        return [stem[:size] for size in range(len(stem), 0, -1)]


class _Ctv3(_Read):
    """The third version of the Read codes, whose characters say nothing about what lies above a code."""

    def lineage(self, spelled: str) -> list[str]:
        return [spelled]


class _Snomed(Vocabulary):
    def spell(self, code: str) -> str | None:
        # A concept may be followed by its name, as in `38341003 |Hypertension|`.
        concept = re.fullmatch(r"([1-9]\d{5,17})(\s*\|?\s*[^\W\d_](?!.*\d{6}).*)?", code)
        return concept and concept[1]


UNSTATED = Vocabulary("")
ICD10, ICD9, READ, CTV3, SNOMED = _Icd10("ICD10"), _Icd9("ICD9"), _Read("READ"), _Ctv3("CTV3"), _Snomed("SNOMED")
KNOWN = {known.name: known for known in (ICD10, ICD9, READ, CTV3, SNOMED)}

NATIONS = "CM|GM|AM|CA|WHO|SE|DK|NO|FI|FR|CN|TM|UK|ES|BE"
_NAMES = {
    rf"(ICD|CIM|CIE|CID)?10({NATIONS})?|SKS|KCD\d?": ICD10,
    rf"(ICD|CIM|CIE|CID)?0?9({NATIONS})?": ICD9,
    r"READ(CODES?)?(V?2)?": READ,
    r"CTV3|READ(CTV|V)?3": CTV3,
    r"SNOMED(CT)?|SCT": SNOMED,
}


@cache
def vocabulary_named(text: str | None) -> Vocabulary:
    """Return the vocabulary of a name as people write it: ICD10CM, ICD-10 and 10 are all ICD10."""
    name = re.sub(r"\.0$|[\W_]", "", text or "").upper()
    known = (vocabulary for pattern, vocabulary in _NAMES.items() if re.fullmatch(pattern, name))
    return next(known, _other(name)) if name else UNSTATED


@cache
def nation_named(text: str | None) -> str:
    """Return the national version in a name of ICD-10, such as the GM of ICD-10-GM, or "" if it has none."""
    ending = re.search(rf"({NATIONS}|SKS)$", re.sub(r"[\W_]", "", text or "").upper())
    return ending[1] if ending and vocabulary_named(text) is ICD10 else ""


def vocabulary_in_header(header: str) -> Vocabulary:
    """Return the vocabulary that a header such as `icd10cm`, `ICD-9-CM CODE` or `read_2` names, if just one."""
    name = re.sub(r"[\W_]", "", header).upper()
    patterns = {ICD10: "ICD10", ICD9: "ICD9", READ: r"^READ(V?2|V?2?CODE)$", CTV3: r"CTV3|^READV?3", SNOMED: "SNOMED"}
    found = [vocabulary for vocabulary, pattern in patterns.items() if re.search(pattern, name)]
    return found[0] if len(found) == 1 and "910" not in name else UNSTATED


@cache
def _other(name: str) -> Vocabulary:
    return Vocabulary(name)


def shapes(code: str) -> list[Vocabulary]:
    """Return the vocabularies that a code could be of, by its look alone. `READ` stands for both of its versions."""
    return [vocabulary for vocabulary in (ICD10, ICD9, READ) if vocabulary.has_shape(code)]


# As in H33zz and XE0Uc. A small x may fill a place in ICD-10-CM, and three small letters make a word.
_MIXED_CASE = re.compile(r"(?=.*[a-wyz])(?!.*[a-z]{3})[A-Z0-9]\w+", re.ASCII)


def shown_by(code: str) -> Vocabulary | None:
    """Return the vocabulary that a code's look gives away. Filling dots or mixed case give a Read code away."""
    possible = shapes(code)
    if READ in possible and _MIXED_CASE.fullmatch(code):
        return READ
    if len(possible) != 1 or (possible == [READ] and code[4] != "."):
        return None
    return possible[0]


_BRACKETS = re.compile(r"c?[\[({](.*)[\])}]", re.DOTALL)
_CODE_LIKE = re.compile(r"(?=.*\d)[\w.]{3,}")


def split_cell(cell: str, vocabulary: Vocabulary) -> list[str]:
    """Return the codes of a cell that may hold several, as `I10;I50.9` and `["I10", "I50.9"]` do.

    Text that is no list of codes, such as `Diabetes, type 2`, stays whole.
    """

    def is_code(text: str) -> bool:
        return vocabulary.spell(text) is not None if vocabulary.name in KNOWN else bool(_CODE_LIKE.fullmatch(text))

    def is_icd(text: str) -> bool:
        return vocabulary in (UNSTATED, ICD10, ICD9) and (ICD10.has_shape(text) or ICD9.has_shape(text))

    if cell.replace(".", "").isalnum() or (vocabulary is SNOMED and vocabulary.spell(cell)):
        return [cell]
    listed = _BRACKETS.fullmatch(cell)
    inner = listed[1] if listed else cell
    for separator, fits in (
        # Finland joins a cause and its symptom with a plus or an asterisk: E11.2+N08.3.
        (r"\sand\s|[\s;|,/+*†&]", is_icd),
        # Among names, only its dot tells a further code from a vitamin or a vertebra.
        (r"[;|\n]|(?:[/+&]|\sand\s)(?=\s*[A-Z]\d\d\.\d)", is_code),
        (r"[;|\n,]", is_code),
    ):
        pieces = [text for piece in re.split(separator, inner) if (text := piece.strip(" \t\r\"'"))]
        if (listed or len(pieces) > 1) and all(map(fits, pieces)):
            return pieces
    if listed and inner.lstrip().startswith(("'", '"')):
        return [double or single for double, single in re.findall(r"\"([^\"]+)\"|'([^']+)'", inner)]
    pieces = [text for piece in re.split(r"[;|\n]", inner) if (text := piece.strip())]
    # Among names, a semicolon may be punctuation. Among bare codes, what stands beside it is a faulty code.
    return pieces if any(map(is_code, pieces)) and not any(" " in piece for piece in pieces) else [cell]
