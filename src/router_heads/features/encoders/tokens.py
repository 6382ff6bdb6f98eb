"""MOVED."""

from router_heads.features.encoders.preprocessing import HEAD_SHARE as HEAD_SHARE
from router_heads.features.encoders.preprocessing import LONG_CHARACTERS as LONG_CHARACTERS
from router_heads.features.encoders.preprocessing import TextSteps as TextSteps
from router_heads.features.encoders.preprocessing import Tokenize as Tokenize
