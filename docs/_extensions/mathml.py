"""Turns LaTeX into MathML while building, so that a page needs no script and no network."""

from docutils import nodes
from math_core import LatexToMathML

convert = LatexToMathML().convert_with_local_state


def visit_inline(writer, node):
    writer.body.append(convert(node.astext(), displaystyle=False))
    raise nodes.SkipNode


def visit_block(writer, node):
    writer.body.append(f'<div class="math">{convert(node.astext(), displaystyle=True)}</div>')
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (visit_inline, None), (visit_block, None))
