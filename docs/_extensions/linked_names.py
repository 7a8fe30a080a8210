"""Links inline code to the reference, so that the pages' source stays plain Markdown."""

import re

from docutils import nodes
from sphinx.util.nodes import make_refnode

NAME_OR_CALL = re.compile(r"([\w.]+)(\(.*\))?", re.DOTALL)
VARIABLES = {"agent": ("DQN", "QTable"), "log": ("Dataset",), "results": ("Results",)}


def meanings(name, objects):
    """Yield the objects that a name may stand for, the likeliest first."""
    variable, dot, member = name.partition(".")
    members = [f"rlcore.{kind}.{member}" for kind in VARIABLES.get(variable, ())]
    for owner in ("", "rlcore.", "rlcore.callbacks.", "rlcore.DQN."):
        found = objects.get(owner + name)
        # A bare word such as `callbacks` or `network` is more often a keyword.
        if found and (dot or found.objtype in ("class", "exception", "function", "method")):
            yield found
    yield from filter(None, map(objects.get, members))


def link_names(app, doctree, page):
    objects = app.env.domains["py"].objects
    for code in list(doctree.findall(nodes.literal)):
        match = NAME_OR_CALL.fullmatch(code.astext())
        target = match and next(meanings(match[1], objects), None)
        if target and not isinstance(code.parent, nodes.reference | nodes.title):
            place = target.docname, target.node_id
            code.replace_self(make_refnode(app.builder, page, *place, code.deepcopy()))


def setup(app):
    app.connect("doctree-resolved", link_names)
