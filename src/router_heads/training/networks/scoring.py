"""MOVED."""

from router_heads.training.networks.inference import exact_inputs as exact_inputs
from router_heads.training.networks.inference import logits_of as logits_of
from router_heads.training.networks.inference import require_model_scores as require_model_scores
from router_heads.training.networks.inference import scores_of as scores_of
