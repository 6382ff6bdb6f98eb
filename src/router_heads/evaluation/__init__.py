"""Test figures: of a pair's routers in `pairs/`, and of a pool's plans in `plans/`. Both log what they open."""
