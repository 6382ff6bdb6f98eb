"""One adapter a file. `importing.adapters` finds them, and asks each in turn until one returns a `Log`.

An adapter has `from_table(file, settings)`, or `from_file(file, settings)` if its files are not tables; those are asked
first. It returns None for another format's file. `ARCHIVE` is the ending of a zip that it reads itself, and a `TURN`
above 0 makes it wait for the stricter adapters, while one below 0 goes before them. `is_beside(file)` tells
which other files of a folder only accompany one of its logs.
"""
