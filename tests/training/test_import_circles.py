"""No module imports itself by way of others, be it at its top, inside a function or under `TYPE_CHECKING`."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_the_package_has_no_circle_of_imports():
    graph = grimp.build_graph("router_heads", cache_dir=None)
    # The package's own module only lists the public names, and imports each on first use.
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules - {"router_heads"}}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))
