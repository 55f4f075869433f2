import gzip
import random
import re

import numpy as np
import pyagrum as gum
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from network_examples import binary, random_network
from numpy.testing import assert_allclose

import dxtopics as dx
from dxtopics.models.networks.formats import files, xml_files

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pyagrum")
BIF = """network rain {
}
variable rain {
  type discrete [ 2 ] { yes, no };
}
variable grass {
  type discrete [ 3 ] { wet, damp, dry };
}
probability ( rain ) {
  table 0.123456789012345, 0.876543210987655;
}
probability ( grass | rain ) {
  (no) 0.1, 0.2, 0.7;
  (yes) 0.6, 0.3, 0.1;
}
"""
NET = """net { node_size = (80 40); }
node rain { states = ("yes" "no"); }
node grass {
  label = "100% \\"green\\"; {really}";
  states = ("wet" "damp" "dry");
}
potential (rain) { data = (0.123456789012345 0.876543210987655); }
potential (grass | rain) {
  data = (( 6 3 1 )  % rain=yes
          ( 1 2 7 ));
}
"""
XMLBIF = """<?xml version="1.0" encoding="US-ASCII"?>
<!DOCTYPE BIF [ <!ELEMENT BIF ( NETWORK )*> <!ATTLIST VARIABLE TYPE (nature|decision|utility) "nature"> ]>
<BIF VERSION="0.3"><NETWORK><NAME>rain</NAME>
<VARIABLE TYPE="nature"><NAME>rain</NAME><OUTCOME>yes</OUTCOME><OUTCOME>no</OUTCOME></VARIABLE>
<VARIABLE><NAME> grass </NAME><OUTCOME>wet</OUTCOME><OUTCOME>damp</OUTCOME><OUTCOME>dry</OUTCOME></VARIABLE>
<DEFINITION><FOR>rain</FOR><TABLE>0.123456789012345 0.876543210987655</TABLE></DEFINITION>
<DEFINITION><FOR>grass</FOR><GIVEN>rain</GIVEN><TABLE>0.6 0.3 0.1 <!-- no --> 0.1 0.2 0.7</TABLE></DEFINITION>
</NETWORK></BIF>
"""
XDSL = """<?xml version="1.0" encoding="ISO-8859-1"?>
<smile version="1.0" id="rain"><nodes>
<cpt id="rain"><state id="yes" /><state id="no" />
  <probabilities>0.123456789012345 0.876543210987655</probabilities></cpt>
<cpt id="grass"><state id="wet" /><state id="damp" /><state id="dry" />
  <parents>rain</parents><probabilities>0.6 0.3 0.1 0.1 0.2 0.7</probabilities></cpt>
</nodes></smile>
"""
ROWS = "  (no) 0.1, 0.2, 0.7;\n  (yes) 0.6, 0.3, 0.1;\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (path := tmp_path / "network").write_bytes(content.encode() if isinstance(content, str) else content)
        return dx.read_network(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        BIF,
        gzip.compress(BIF.encode()),
        "\ufeff" + BIF.replace("\n", "\r\n"),
        b"// Kj\xe6rulff\n/* two\nlines */" + BIF.encode(),
        BIF.replace("\n", " "),
        BIF.replace(",", "").replace("0.2", "/* 9 */ 2E-1 // 9\n"),
        BIF.replace("(no)", "default"),
        BIF.replace(ROWS, "table 0.6 0.1 0.3 0.2 0.1 0.7;"),
        re.sub(r"\b(rain|grass|yes|no)\b", r'"\1"', BIF).replace("|", ""),
        BIF.replace("  type", '  property a = "x; y"\n  property position = (1, 2);\n  type'),
        BIF[BIF.index("probability") :] + BIF[: BIF.index("probability")],
        NET,
        gzip.compress(NET.encode()),
        "% made by hand\r" + NET.replace("\n", "\r").replace("node rain", "discrete node rain"),
        "class rain {\n inputs = ();" + NET[NET.index("\n") :] + "}",
        NET.replace("(( 6 3 1 )", "( 6 3 1").replace("( 1 2 7 ))", "1 2 7 )"),
        NET.replace("  data = ((", '  model_data = ( if (rain == "yes", Distribution (1, 2), 3 * 4) );\n  data = (('),
        NET.replace('"yes" "no"', "yes no "),
        XMLBIF,
        "\ufeff"
        + XMLBIF.lower().replace("doctype", "DOCTYPE").replace("!element", "!ELEMENT").replace("!attlist", "!ATTLIST"),
        XDSL,
        gzip.compress(XDSL.encode()),
        XDSL.replace("ISO-8859-1", "UTF-16").encode("utf-16"),
    ],
    ids=lambda _: "",
)
def test_dialects_give_the_same_network_with_rows_by_label_and_all_digits(read, content):
    network = read(content)
    assert network.states == {"rain": ("yes", "no"), "grass": ("wet", "damp", "dry")}
    assert network["rain"]["yes"] == 0.123456789012345
    assert_allclose(network["grass"], [[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]], rtol=1e-15)


def test_names_may_have_spaces_in_them(read):
    spaced = BIF.replace("yes", "never smoked").replace("no", "ex smoker").replace("rain", "smoking status")
    network = read(spaced)
    assert network.states["smoking status"] == ("never smoked", "ex smoker")
    assert network["grass"]["never smoked", "wet"] == 0.6
    assert read(spaced.replace("(ex smoker)", "( ex smoker )")) == network


@pytest.mark.parametrize("suffix", ["net", "bifxml", "xdsl"])
def test_pyagrums_files_give_its_tables(tmp_path, suffix):
    peer = gum.BayesNet()
    peer.add(gum.DiscretizedVariable("age", "", [40, 60, 80]))
    peer.add(gum.LabelizedVariable("smoke", "", ["5%", "20%", "more"]))
    peer.add(gum.RangeVariable("visits", "", 0, 1))
    peer.add(gum.LabelizedVariable("copd", "", ["yes", "no"]))
    for parent in "smoke", "age", "visits":
        peer.addArc(parent, "copd")
    gum.initRandom(1)
    peer.generateCPTs()
    gum.saveBN(peer, str(path := tmp_path / f"copd.{suffix}"))
    network = dx.read_network(path)
    assert network.states["age"] == ("[40;60[", "[60;80]")
    assert network.states["smoke"] == ("5%", "20%", "more")
    assert_allclose(network["copd"].aligned(peer.cpt("copd").names[::-1]), peer.cpt("copd").toarray(), atol=2e-6)


def test_in_xdsl_the_last_parent_varies_fastest_and_a_node_may_be_deterministic(read):
    slip = """<deterministic id="slip"><state id="tø" /><state id="no" /><parents>rain grass</parents>
    <resultingstates>tø tø no tø no no</resultingstates></deterministic></nodes>"""
    text = XDSL.replace("</nodes>", slip)
    assert read(text.encode("latin-1"))["slip"].slice({"slip": "tø"}).values.tolist() == [[1, 1, 0], [1, 0, 0]]
    with pytest.raises(dx.DxtopicsError, match="this version's order is unknown"):
        read(text.replace("</nodes>", '</nodes><extensions><genie app="aGrUM 9.0.0" /></extensions>'))


def test_xml_entities_are_never_expanded_and_elements_are_limited(read, tmp_path, monkeypatch):
    (other := tmp_path / "other.txt").write_text("wet")
    for doctype in '[<!ENTITY w "wet">]', f'[<!ENTITY w SYSTEM "{other.as_uri()}">]', f'SYSTEM "{other.as_uri()}"':
        with pytest.raises(dx.DxtopicsError, match=r"line \d: the XML entity 'w' is not read"):
            read(re.sub(r"\[.*\]", doctype, XMLBIF).replace("wet", "&w;"))
    assert read(XMLBIF.replace("wet", "&lt;5")).states["grass"][0] == "<5"
    monkeypatch.setattr(xml_files, "MAX_ELEMENTS", 10)
    with pytest.raises(dx.DxtopicsError, match="limit of 10 XML elements"):
        read(XMLBIF)


def test_hugin_numbered_and_interval_nodes_are_named_by_their_values(read):
    unnamed = NET.replace('("wet" "damp" "dry");', '("" "" ""); state_values = (VALUES);')
    assert read(unnamed.replace("VALUES", "0 5 10")).states["grass"] == ("0", "5", "10")
    assert read(unnamed.replace("VALUES", "0 5 10 infinity")).states["grass"] == ("0 - 5", "5 - 10", "10 - infinity")


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (BIF, "  (no) 0.1, 0.2, 0.7;\n", "", "line 12: the row of 'grass' for rain=no is missing"),
        (BIF, "(no)", "(yes)", "line 14: .* already given on line 13"),
        (BIF, "(no)", "(not)", "line 13: Unknown state 'not' of 'rain'. Did you mean 'no'"),
        (BIF, "(no)", "(no, no)", "line 13: .* 2 labels"),
        (BIF, "| rain", "| rian", "line 12: Unknown node 'rian'. Did you mean 'rain'"),
        (BIF, "0.2, 0.7", "\n-0.2, 1.1", "line 14: '-0.2' is negative"),
        (BIF, "0.2, 0.7", "0.2.7", "line 13: '0.2.7' is not a number"),
        (BIF, "0.2, 0.7", "0.9", "line 13: 'grass' needs 3 numbers here, but has 2"),
        (BIF, "0.2, 0.7", "0.2, 0.07", "line 13: .* sums to 0.37"),
        (BIF, "0.2, 0.7", "0.2, nan", "line 13: 'nan;' is not valid BIF"),
        (BIF, "[ 3 ]", "[ 4 ]", "line 6: .* 4 states, but 3 are listed"),
        (BIF, "variable grass", "variable rain", "line 6: .* already declared on line 3"),
        (BIF, "( rain ) {\n  table", "( rain | grass ) {\n  default", r"line \d+: The arrows form a cycle"),
        (BIF, "| rain", "| grass", "line 12: .* cycle"),
        (BIF, BIF[BIF.index("probability ( grass") :], "", "line 6: the node 'grass' has no table"),
        (BIF, "0.1;\n}", "0.1;", "line 14: the file ends inside"),
        (NET, "1 2 7", "1 -2 7", "line 10: '-2' is negative"),
        (NET, "1 2 7", "0 0 0", "line 10: .* rain=no has no positive weight"),
        (NET, "1 2 7", "1 2", "line 10: a row of 'grass' needs 3 numbers"),
        (NET, "1 2 7", "0,1 0,2 0,7", "line 10: .* decimal points"),
        (NET, "1 2 7", "1 2 1e999", "line 10: .* infinite"),
        (NET, "( 1 2 7 )", "", "line 9: a row is missing"),
        (NET, "  data = ((", "  fading = ((", "line 8: .* no `data`"),
        (NET, "node rain", "continuous node rain", "line 2: 'rain' is a continuous node"),
        (NET, "node rain", "decision rain", "line 2: 'rain' is a decision node"),
        (NET, "net {", "graph {", "not a BIF, Hugin NET, XMLBIF or XDSL file.*line 1"),
        (NET, '"yes" "no"', "never smoked ex smoker ", "line 7: .* has a space in it"),
        (NET, '"yes" "no"', "yes, no", "line 2: .* without commas"),
        (XMLBIF, "0.2 0.7", "0.9", "line 7: 'grass' needs 6 numbers, but has 5"),
        (XMLBIF, "0.2 0.7", "0.2 0.07", "line 7: the row of 'grass' for rain=no sums to 0.37"),
        (XMLBIF, "0.2 0.7", "0,2 0,7", "line 7: .* decimal points"),
        (XMLBIF, "0.2 0.7", "0.2 nan", "line 7: 'nan' is infinite or undefined"),
        (XMLBIF, 'TYPE="nature"', 'TYPE="decision"', "line 4: 'rain' is a decision node"),
        (XMLBIF, "<GIVEN>rain", "<GIVEN>rian", "line 7: .* Did you mean 'rain'"),
        (XMLBIF, "</NETWORK></BIF>", "", "line 9: this is not valid XML"),
        (XMLBIF, "US-ASCII", "Klingon", "line 1: the declared encoding"),
        (XDSL, "cpt", "noisymax", "line 3: 'rain' is a noisymax node"),
        (XDSL, "</nodes>", "</nodes><dynamic />", "line 7: this is a dynamic network"),
        (XDSL, "smile", "html", "line 2: <html> starts neither"),
        (NET, NET, " ", "it is empty"),
    ],
    ids=lambda value: value[:12],
)
def test_faults_are_named_with_their_line(read, text, old, new, message):
    assert old in text
    with pytest.raises(dx.DxtopicsError, match=message):
        read(text.replace(old, new))


def test_unreadable_and_oversized_files(read, tmp_path, monkeypatch):
    with pytest.raises(dx.DxtopicsError, match=r"Cannot read .*absent"):
        dx.read_network(tmp_path / "absent.bif")
    with pytest.raises(dx.DxtopicsError, match="Cannot read"):
        read(gzip.compress(BIF.encode())[:-20])
    with pytest.raises(dx.DxtopicsError, match=r"line 6: .* Save the file as UTF-8"):
        read(BIF.replace("wet", "våd").encode("latin-1"))
    nodes = [f"n{i}" for i in range(50)]
    huge = "".join(f"variable {node} {{ type discrete [2] {{ a, b }}; }}\n" for node in nodes)
    with pytest.raises(dx.DxtopicsError, match=r"line 51: .* too large for memory"):
        read(huge + f"probability (n0 | {', '.join(nodes[1:])}) {{ default 0.5, 0.5; }}")
    monkeypatch.setattr(files, "MAX_BYTES", 100)
    with pytest.raises(dx.DxtopicsError, match="the limit for a network"):
        read(gzip.compress(BIF.encode()))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", [BIF, NET, XMLBIF, XDSL], ids=["bif", "net", "xmlbif", "xdsl"])
def test_fuzzed_files_give_a_valid_network_or_a_located_error(read, text):
    rng, pieces = random.Random(0), re.findall(r"[\w.]+|\s+|.", text)
    extras = [
        *pieces,
        *'"(){}[];|,-%/\\\0é',
        "/*",
        "//",
        "1e999",
        "1e308",
        "default",
        "table",
        "property",
        "class",
        "9" * 30,
    ]
    refused = 0
    for _ in range(1000):
        mutant = list(pieces)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(mutant))
            mutant[at : at + rng.choice([0, 1, 1, 5, 30])] = rng.choices(extras, k=rng.randint(0, 2))
        try:
            network = read("".join(mutant))
        except dx.DxtopicsError as error:
            refused += 1
            assert re.search(r"line \d+|empty|at least one table", str(error))
        else:
            assert dx.BruteForce(network).joint(network.nodes).total() == pytest.approx(1)
    assert 500 < refused < 990


def assert_round_trips(network, folder):
    for name in "out.bif.gz", "out.bif":
        network.save(folder / name)
        again = dx.read_network(folder / name)
        assert again == network
        assert [table.axes for table in again.tables.values()] == [table.axes for table in network.tables.values()]
    peer = gum.LazyPropagation(gum.loadBN(str(folder / "out.bif")))
    for number, table in enumerate(dx.JunctionTree(network).marginals().values()):
        assert_allclose(peer.posterior(number).toarray(), table, atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_saved_networks_are_read_back_exactly_and_by_pyagrum(tmp_path, seed):
    assert_round_trips(random_network(np.random.default_rng(seed), 10, zeros=0.3, fewest_states=2), tmp_path)


awkward = st.text(min_size=1, max_size=4) | st.sampled_from(
    ["<5", "_5", "5", "05", "1e5", "table", "a b", "a_b", '"', "//"]
)


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.lists(awkward, min_size=2, max_size=2, unique=True), st.lists(awkward, min_size=3, max_size=3, unique=True))
def test_any_names_survive_saving(tmp_path_factory, nodes, states):
    parent, child = ({node: states} for node in nodes)
    network = dx.Network([dx.Table(parent, [1, 2, 1e-7]), dx.Table(child, np.arange(9).reshape(3, 3), given=parent)])
    assert_round_trips(network, tmp_path_factory.mktemp("names"))


def test_only_bif_is_written(tmp_path):
    with pytest.raises(dx.DxtopicsError, match=r"\.bif or \.bif\.gz"):
        dx.Network([binary("a", [1, 1])]).save(tmp_path / "out.net")
