"""Sheets as a whole LaTeX document, whose `tabular`s need only booktabs."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import PurePath

from vlprompt.errors import require
from vlprompt.report.sheets import Sheet, Text

ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "*": "{*}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"},
    **{"±": r"$\pm$", "Δ": r"$\Delta$", "†": r"$^\dagger$", "\n": " "},
    "/": r"/\allowbreak{}",
}
NOTES = 900  # characters that fit below a table of the greatest height. Further notes go into the text
NARROW = 5  # columns, up to which a table takes one of a page's two


def escaped(text: str) -> str:
    return "".join(ESCAPES.get(character, character) for character in unicodedata.normalize("NFC", text))


def _cell(text: Text) -> str:
    shown = {1: r"\textbf{%s}", 2: r"\underline{%s}"}.get(text.rank, "%s") % escaped(text.text) + escaped(text.after)
    return shown if text.span == 1 else rf"\multicolumn{{{text.span}}}{{c}}{{{shown}}}"


def _width(sheet: Sheet) -> int:
    return len(sheet.heads[-1])


def _tabular(sheet: Sheet) -> Iterator[str]:
    yield rf"\begin{{tabular}}{{l{'c' * (_width(sheet) - 1)}}}"
    for block in (sheet, *sheet.continued):
        yield r"\toprule" if block is sheet else r"\midrule[\heavyrulewidth]"
        for line in block.heads:
            ends = zip(line, accumulate(text.span for text in line))
            rules = (rf" \cmidrule(lr){{{end - text.span + 1}-{end}}}" for text, end in ends if text.span > 1)
            yield " & ".join(map(_cell, line)) + r" \\" + "".join(rules)
        for index, row in enumerate(block.rows):
            yield from [r"\midrule"] if not index or index in block.rules else []
            yield " & ".join(map(_cell, row)) + r" \\"
    yield r"\bottomrule"
    yield r"\end{tabular}"


def document(sheets: Sequence[Sheet], notes: Sequence[str]) -> str:
    body = []
    for sheet in sheets:
        body += [rf"\subsection*{{{escaped(sheet.title)}}}", r"\fitted{%", *_tabular(sheet), "}", ""]
        body += [f"{escaped(note)}\n" for note in sheet.notes]
    return _whole("", [r"\raggedright", *body, r"\bigskip", *(f"{escaped(note)}\n" for note in notes)])


def paper(sheets: Sequence[Sheet], notes: Sequence[str], figures: Sequence[tuple[PurePath, str, bool]]) -> str:
    """Floats for a page of two columns. `figures` have a path, a caption, and whether they take both columns."""
    body = [r"\section*{Results}", r"\raggedright", *(f"{escaped(note)}\n" for note in notes)]
    for sheet in sheets:
        kind = "table" if _width(sheet) <= NARROW else "table*"
        ranked = any(text.rank for row in sheet.rows for text in row)
        caption = [f"{sheet.title}.", *(["The best is in bold, and the second is underlined."] if ranked else [])]
        body += [rf"\begin{{{kind}}}[tp]", r"\centering\small", rf"\caption{{{escaped(' '.join(caption))}}}"]
        body += [r"\smallskip\fitted{%", *_tabular(sheet), "}", ""]
        cut = sum(size <= NOTES for size in accumulate(map(len, sheet.notes)))
        below, apart = (escaped(" ".join(part)) for part in (sheet.notes[:cut], sheet.notes[cut:]))
        body += [rf"\smallskip{{\footnotesize\raggedright {below}\par}}", rf"\end{{{kind}}}"]
        body += [rf"\paragraph{{{escaped(sheet.title)}.}} {apart}", ""] if apart else []
    for path, caption_text, wide in figures:
        require(
            not re.search(r"[%#\\{}~^]", path.as_posix()), f"LaTeX cannot read a figure at {path}. Rename its folder."
        )
        kind = "figure*" if wide else "figure"
        body += [rf"\begin{{{kind}}}[tp]", rf"\includegraphics[width=\linewidth]{{\detokenize{{{path.as_posix()}}}}}"]
        body += [rf"\caption{{{escaped(caption_text)}.}}", rf"\end{{{kind}}}", ""]
    return _whole("[twocolumn]", body)


def _whole(options: str, body: Sequence[str]) -> str:
    # pdfLaTeX stops at a character that it has no glyph for. XeLaTeX and LuaLaTeX take it as it is.
    beyond = sorted({ord(character) for line in body for character in line if ord(character) > 0xFF})
    preamble = [
        rf"\documentclass{options}{{article}}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\usepackage{booktabs,graphicx,iftex}",
        r"\ifPDFTeX\usepackage[T1]{fontenc}",
        *(rf"\DeclareUnicodeCharacter{{{code:04X}}}{{(U+{code:04X})}}" for code in beyond),
        r"\fi",
        r"\extrafloats{500}",
        r"% Shrinks a table to the line's width, and to most of the page's height.",
        r"\newcommand{\fitted}[1]{\sbox0{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}%",
        r"  \ifdim\dimexpr\ht0+\dp0>0.82\textheight\resizebox*{!}{0.82\textheight}{\usebox0}\else\usebox0\fi}",
        r"\setlength{\parindent}{0pt}",
    ]
    return "\n".join([*preamble, r"\begin{document}", *body, r"\end{document}"]) + "\n"
