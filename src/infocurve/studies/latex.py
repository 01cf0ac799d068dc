"""LaTeX in which users' text stays that text."""

import re
import unicodedata

_SYMBOLS = {
    **{each: f"\\{each}" for each in "#$%&_{}"},
    **{each: f"${each}$" for each in "<>|"},
    **{each: rf"\texttt{{\char{ord(each)}}}" for each in '\\^~"`'},
    **{"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "ł": r"\l{}", "Ł": r"\L{}", "†": r"\dag{}"},
    **{"±": r"$\pm$", "×": r"$\times$", "≤": r"$\le$", "≥": r"$\ge$", "→": r"$\to$", "−": "$-$"},
    **{"-": "-{}", "–": "--{}", "—": "---{}", "‘": "{}`", "’": "'", "“": "{}``", "”": "''", "⁄": "/"},
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c\u0327", "`'^~=u.\"rvc", strict=True)
)
_GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ",
        "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon"  # noqa: SIM905
        " phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split(),
        strict=True,
    )
)
# Unicode says which characters are forms of others. In these forms, the plain ones would mean something else.
_FORMS = {"<super>": r"\textsuperscript{%s}", "<sub>": r"\textsubscript{%s}", "<circle>": "(%s)"}


def latex(text: str) -> str:
    r"""Return ASCII that any LaTeX prints as this text. What its fonts lack becomes its code point.

    >>> print(latex("a_b & é α 中"))
    a\_b \& \'{e} $\alpha$ [U+4E2D]
    """
    written = "".join(map(_tex_character, unicodedata.normalize("NFC", " ".join(text.split()))))
    return re.sub(r"-\{\}(?!-)", "-", written)  # the braces only keep two hyphens from making a dash


def _tex_character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    if character in _GREEK:
        return f"$\\{_GREEK[character]}$"
    if " " <= character <= "~":
        return character
    form, *parts = unicodedata.decomposition(character).split() or [""]
    if form.startswith("<"):
        plain = "".join(_tex_character(chr(int(part, 16))) for part in parts)
        if form == "<fraction>":
            above, _, below = plain.partition("/")
            return rf"\textsuperscript{{{above}}}/\textsubscript{{{below}}}"
        return _FORMS.get(form, "%s") % plain
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{letter}}}"
    return f"[U+{ord(character):04X}]"
