"""Links inline code to the reference, so that the pages' source stays plain Markdown."""

import re

from docutils import nodes
from sphinx.util.nodes import make_refnode

NAME_OR_CALL = re.compile(r"(?:rlcore\.)?([\w.]+)(\(.*\))?", re.DOTALL)


def meanings(name, objects):
    """Yield the full names that a short one may stand for, the likeliest first."""
    if name.startswith("agent."):
        yield from (name.replace("agent", f"rlcore.{kind}", 1) for kind in ("DQN", "QTable"))
    # A bare word such as `network` is more often a keyword than a property.
    if (method := objects.get(f"rlcore.DQN.{name}")) and method.objtype == "method":
        yield f"rlcore.DQN.{name}"
    if name != "plot":  # which is the extra
        yield from (f"rlcore.{name}", f"rlcore.callbacks.{name}")


def link_names(app, doctree, page):
    objects = app.env.domains["py"].objects
    for code in list(doctree.findall(nodes.literal)):
        match = NAME_OR_CALL.fullmatch(code.astext())
        if match and not isinstance(code.parent, nodes.reference | nodes.title):
            known = (objects[name] for name in meanings(match[1], objects) if name in objects)
            if target := next(known, None):
                place = target.docname, target.node_id
                code.replace_self(make_refnode(app.builder, page, *place, code.deepcopy()))


def setup(app):
    app.connect("doctree-resolved", link_names)
