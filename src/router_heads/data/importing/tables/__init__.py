"""Tables as people save them. Every reader of users' tables goes through `files`."""
