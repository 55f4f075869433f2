"""The two XML formats: XMLBIF, and GeNIe's XDSL."""

import re
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.models.networks.formats.declarations import Declarations, Family
from dxtopics.models.networks.formats.scanner import LineError
from dxtopics.models.networks.names import unknown
from dxtopics.models.networks.network import Network

MAX_ELEMENTS = 1_000_000
# aGrUM's XDSL lists a node's parents in the reverse of its table's order. This is the last version known to do so.
_LAST_REVERSING_AGRUM = (3, 3)


def parse_xml(content: bytes) -> Network:
    """Read a network from XMLBIF or XDSL, in the encoding that the file declares."""
    root, declared = _tree(content), Declarations(lambda line: line)
    if root.tag == "smile":
        _read_xdsl(root, declared)
    elif root.tag == "bif":
        _read_xmlbif(root, declared)
    else:
        raise LineError(_line(root), f"<{root.tag[:30]}> starts neither XMLBIF (<BIF>) nor XDSL (<smile>).")
    return declared.network()


def _tree(content: bytes) -> Element:
    """Parse XML, with names in lower case and each element's line as an attribute. No entity is expanded or fetched."""
    parser, builder, elements = expat.ParserCreate(), TreeBuilder(), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal elements
        elements += 1
        if elements > MAX_ELEMENTS:
            raise LineError(parser.CurrentLineNumber, f"the file passes the limit of {MAX_ELEMENTS:,} XML elements.")
        lowered = {name.lower(): value for name, value in attributes.items()}
        builder.start(tag.lower(), lowered | {"line": str(parser.CurrentLineNumber)})

    def refuse_entity(name: str, *_: object) -> NoReturn:
        raise LineError(
            parser.CurrentLineNumber,
            f"the XML entity {name[:30]!r} is not read, since entities can hide other files or any amount of text. "
            "Write its text out in full.",
        )

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler, parser.buffer_text = builder.data, True
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    # The DTD's default attributes would be copied into every element.
    parser.specified_attributes = True
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        raise LineError(error.lineno, f"this is not valid XML: {expat.ErrorString(error.code)}.") from None
    except LineError:
        raise
    except (LookupError, ValueError):
        raise LineError(1, "the declared encoding cannot be read. Save the file as UTF-8.") from None
    return builder.close()


def _line(element: Element) -> int:
    return int(element.attrib["line"])


def _texts(element: Element, *tags: str) -> list[str]:
    return [(child.text or "").strip() for child in element if child.tag in tags]


def _only(element: Element, tag: str) -> str:
    if len(found := _texts(element, tag)) != 1:
        raise LineError(_line(element), f"this <{element.tag}> needs one <{tag}>, but has {len(found)}.")
    return found[0]


def _read_xmlbif(root: Element, declared: Declarations) -> None:
    if len(networks := root.findall("network")) != 1:
        raise LineError(_line(root), f"the file needs one <network>, but has {len(networks)}.")
    for variable in networks[0].findall("variable"):
        node, kind = _only(variable, "name"), variable.get("type", "nature")
        if kind.lower() != "nature":
            raise LineError(_line(variable), f"{node!r} is a {kind} node. Only discrete chance nodes are supported.")
        declared.add_node(_line(variable), node, _texts(variable, "outcome"))
    for definition in networks[0].findall("definition"):
        family = declared.family(_line(definition), [_only(definition, "for"), *_texts(definition, "given")])
        declared.add_table(family, _probabilities(declared, family, _only(definition, "table")))


def _read_xdsl(root: Element, declared: Declarations) -> None:
    nodes = root.findall("nodes/*")
    if (dynamic := root.find("dynamic")) is not None:
        raise LineError(_line(dynamic), "this is a dynamic network. Unroll it in GeNIe, and save the result.")
    for element in nodes:
        node = element.get("id", "")
        if element.tag not in ("cpt", "deterministic"):
            raise LineError(
                _line(element),
                f"{node!r} is a {element.tag} node. Only chance and deterministic nodes with a full table are "
                "supported; GeNIe can change a noisy node's type to a general chance node.",
            )
        declared.add_node(_line(element), node, [state.get("id", "") for state in element.findall("state")])
    writer = root.find("extensions/genie")
    for element in nodes:
        parents = " ".join(_texts(element, "parents")).split()
        if len(parents) > 1 and writer is not None and _reverses_parents(writer):
            parents.reverse()
        family = declared.family(_line(element), [element.attrib["id"], *parents])
        if element.tag == "cpt":
            declared.add_table(family, _probabilities(declared, family, _only(element, "probabilities")))
        else:
            declared.add_table(family, _certainties(declared, family, _only(element, "resultingstates")))


def _reverses_parents(writer: Element) -> bool:
    version = re.match(r"aGrUM (\d{1,9})\.(\d{1,9})", writer.get("app", ""))
    if version and (int(version[1]), int(version[2])) > _LAST_REVERSING_AGRUM:
        raise LineError(
            _line(writer),
            "earlier versions of aGrUM write XDSL tables in another order than GeNIe does, and this version's order "
            "is unknown. Save the network as .bifxml instead.",
        )
    return version is not None


def _probabilities(declared: Declarations, family: Family, text: str) -> Floats:
    values = declared.numbers(text.split(), lambda _: family.place)
    if len(values) != (needed := family.n_rows * family.width):
        raise LineError(family.place, f"{family.node!r} needs {needed:,} numbers, but has {len(values):,}.")
    rows = values.reshape(-1, family.width)
    declared.check_sums(family, rows, lambda _: family.place)
    return rows


def _certainties(declared: Declarations, family: Family, text: str) -> Floats:
    """The table of a deterministic node, from the state that each row results in."""
    results, position = text.split(), {state: at for at, state in enumerate(declared.states[family.node])}
    if len(results) != family.n_rows:
        raise LineError(family.place, f"{family.node!r} needs {family.n_rows:,} results, but has {len(results):,}.")
    for state in results:
        if state not in position:
            raise LineError(family.place, unknown(state, position, "state", family.node))
    rows = np.zeros((family.n_rows, family.width))
    rows[np.arange(family.n_rows), [position[state] for state in results]] = 1
    return rows
