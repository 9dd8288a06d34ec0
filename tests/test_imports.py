import graphlib

import grimp


def test_import_graph_has_no_cycle():
    """Check that the import graph has no cycle, including through a package's `__init__`.

    The sibling check of import-linter does not detect such cycles.
    """
    graph = grimp.build_graph("rota", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}

    assert "rota.workers.queue" in imports["rota.service"]  # a lazy import
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules
