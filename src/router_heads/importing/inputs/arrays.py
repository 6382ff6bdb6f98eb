"""MOVED."""

from router_heads.importing.inputs.given_features import is_array_file as is_array_file
from router_heads.importing.inputs.given_features import read_arrays as read_arrays
from router_heads.importing.row_identity import row_hashes as row_hashes
