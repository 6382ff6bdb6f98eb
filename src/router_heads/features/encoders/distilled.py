"""MOVED."""

from router_heads.features.encoders.portable import ENCODER_FORMAT as ENCODER_FORMAT
from router_heads.features.encoders.portable import DistilledDocument as DistilledDocument
from router_heads.features.encoders.portable import DistilledEncoder as DistilledEncoder
from router_heads.features.encoders.portable import hashes_file as hashes_file
from router_heads.features.encoders.portable import is_distilled as is_distilled
from router_heads.features.encoders.portable import require_replaceable as require_replaceable
from router_heads.features.encoders.portable import write_distilled as write_distilled
