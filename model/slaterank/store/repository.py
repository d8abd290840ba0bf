"""The project's Feast repository."""

from feast import FeatureStore

from slaterank.config.schema import Schema
from slaterank.folder import Project
from slaterank.store.feast_views import definitions


def open_store(project: Project, schema: Schema) -> FeatureStore:
    """The feature store, with the schema's views applied: the registry is no output of DVC's."""
    store = FeatureStore(str(project.feature_repo))
    store.apply(list(definitions(schema).values()))
    return store
