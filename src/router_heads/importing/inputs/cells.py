"""MOVED."""

from router_heads.importing.inputs.input_cells import chat_cell as chat_cell
from router_heads.importing.inputs.input_cells import image_sources as image_sources
from router_heads.importing.inputs.input_cells import input_texts as input_texts
from router_heads.importing.inputs.input_cells import joined_text as joined_text
