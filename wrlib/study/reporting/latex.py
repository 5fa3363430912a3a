"""A table of text as a LaTeX float, for pdfLaTeX with the packages booktabs and graphicx."""

import pandas as pd

LONG_CELL = 30  # characters: a column with more is set as a paragraph
_ESCAPES = {sign: "\\" + sign for sign in "&%$#_{}"} | {sign: f"${sign}$" for sign in "<>|"}
_ESCAPES |= {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "\xa0": "~",
    "\n": " ",
}
_ESCAPES |= {"−": "$-$", "±": r"$\pm$", "×": r"$\times$", "α": r"$\alpha$", "Δ": r"$\Delta$"}


def latex_table(table: pd.DataFrame, caption: str) -> str:
    def line(cells: list[str]) -> str:
        # The braces keep a leading [ or * from being read as part of the line break before it.
        return "{}" + " & ".join(_escaped(cell) for cell in cells) + r" \\"

    widths = [max(map(len, table.iloc[:, column])) for column in range(table.shape[1])]
    long = sum(width for width in widths if width > LONG_CELL)
    columns = "".join(
        f"p{{{0.7 * width / long:.2f}\\linewidth}}" if width > LONG_CELL else "l" for width in widths
    )
    lines = [
        r"\begin{table*}",
        r"\centering\footnotesize",
        rf"\caption{{{_escaped(caption.strip())}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # shrunk only if too wide
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        line(list(table.columns)),
        r"\midrule",
        *map(line, table.to_numpy().tolist()),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return text.translate(str.maketrans(_ESCAPES))
