"""The adapters, one module for each log format. `importing.adapters` asks each in turn until one returns a `Log`.

An adapter has `from_table(file, settings)`, or `from_file(file, settings)` if its files are not tables; those are asked
first. It returns None for another format's file. It may also define:

- `ARCHIVE`, the file extension of a zip that the adapter reads itself.
- `TURN`, its place in the order. Above 0 it waits for the stricter adapters, and below 0 it goes before them.
- `is_beside(file)`, which tells whether a file in a folder only accompanies one of the adapter's logs.
"""
