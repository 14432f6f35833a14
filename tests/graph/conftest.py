import pytest

from sapwood import Graph


@pytest.fixture
def graph(tmp_path):
    with Graph(tmp_path / "graph.sqlite") as graph:
        yield graph
