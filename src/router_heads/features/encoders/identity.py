"""MOVED."""

from router_heads.features.encoders.base import EncoderChoice as EncoderChoice
from router_heads.features.encoders.base import EncoderIdentity as EncoderIdentity
from router_heads.features.encoders.base import GivenEncoders as GivenEncoders
