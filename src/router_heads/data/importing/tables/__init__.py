"""Reads tables in the formats that people save them in. Every reader of users' tables goes through `files`."""
