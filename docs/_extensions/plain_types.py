"""Leaves out of the reference's types what says nothing: `Any`, alone or as a parameter."""

import re

from sphinx import addnodes

GENERICS = ("ndarray", "Space", "Env", "VectorEnv")


def drop_any(app, what, name, obj, options, signature, returns):
    signature = signature and re.sub(r": ~typing\.Any(?=[,)]| =)", "", signature)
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
    app.connect("autodoc-process-signature", drop_any)
    app.connect("doctree-read", drop_parameters)
