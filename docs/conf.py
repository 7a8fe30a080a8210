import sys
from pathlib import Path

sys.path.append(str(Path(__file__).with_name("_extensions")))

project = "rlcore"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
extensions += ["linked_names", "mathml", "plain_types"]
html_theme = "furo"
html_title = "rlcore"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_math_renderer = "mathml"
default_role = "literal"
myst_heading_anchors = 3
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]  # the form that GitHub renders without eating backslashes
autodoc_member_order = "bysource"
python_maximum_signature_line_length = 200
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"
