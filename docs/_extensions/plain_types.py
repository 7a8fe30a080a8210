"""Keeps the reference's types short: no lone `Any`, and NumPy's aliases not spelled out."""

import re

from numpy.typing import ArrayLike
from sphinx import addnodes
from sphinx.util.typing import stringify_annotation

GENERICS = ("ndarray", "Space", "Env", "VectorEnv")
ARRAY_LIKE = stringify_annotation(ArrayLike, "smart")


def shorten_signature(app, what, name, obj, options, signature, returns):
    if signature:
        signature = re.sub(r": ~typing\.Any(?=[,)]| =)", "", signature)
        signature = signature.replace(ARRAY_LIKE, "ArrayLike")
    return signature, None if returns == "~typing.Any" else returns


def drop_parameters(app, doctree):
    for name in list(doctree.findall(addnodes.pending_xref)):
        if name["reftarget"].endswith(GENERICS):
            depth = 0
            for part in name.parent[name.parent.index(name) + 1 :]:
                if not depth and part.astext() != "[":
                    break
                depth += part.astext().count("[") - part.astext().count("]")
                name.parent.remove(part)


def setup(app):
    app.connect("autodoc-process-signature", shorten_signature)
    app.connect("doctree-read", drop_parameters)
