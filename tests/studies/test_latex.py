import pytest

from infocurve.studies.latex import latex


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("10⁻³", r"10\textsuperscript{$-$}\textsuperscript{3}"),
        ("L₂²", r"L\textsubscript{2}\textsuperscript{2}"),
        ("1½", r"1\textsuperscript{1}/\textsubscript{2}"),
        ("㎡", r"m\textsuperscript{2}"),
        ("run 1①", "run 1(1)"),
        ("5 µs ﬁt ％", r"5 $\mu$s fit \%"),
        ("e\u0301", r"\'{e}"),
    ],
)
def test_a_characters_form_keeps_its_meaning(text, expected):
    assert latex(text) == expected


def test_every_character_becomes_ascii_with_its_braces_closed():
    for code in range(0x3400):
        written = latex(chr(code)).replace(r"\{", "").replace(r"\}", "")
        assert written.isascii() and written.count("{") == written.count("}"), hex(code)
