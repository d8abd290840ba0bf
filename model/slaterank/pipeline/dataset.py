"""The `dataset` stage: join features as they were known at the time, and encode them."""

from slaterank.config import Params
from slaterank.features.encoder_fit import fit_encoder
from slaterank.features.encoding import Encoder
from slaterank.features.usual_fit import note_usual
from slaterank.folder import Project
from slaterank.store.join import join_training_set
from slaterank.store.training_set import whole_dataset
from slaterank.training.dataset_files import write_dataset
from slaterank.training.warm_start import warm_start_folder


def run(project: Project, params: Params) -> None:
    with whole_dataset(project, params.as_schema):
        join_training_set(project, params)
        last = warm_start_folder(project, params.model)
        encoder = fit_encoder(project, params, Encoder.load(last) if last else None)
        note_usual(project, params, encoder)
        write_dataset(project, params, encoder)
