"""Asks models for their answers to a file of prompts, and keeps account of what that costs."""
