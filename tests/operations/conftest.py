import pytest
from tests.sites import Site


@pytest.fixture(scope="module")
def shop(planted, tmp_path_factory, ten_ports):
    """The planted shop, served."""
    site = Site(planted, tmp_path_factory.mktemp("shop"), ten_ports())
    with site.project.params_file.open("a") as params:
        params.write("\nserve: {workers: 1, deadline_ms: 500, rules: {filter: {in_stock: true}}}\n")
    site.start()
    yield site
    site.stop()
