"""The inference path as ONNX graphs, traced from the network code that trained.

`items` turns an item's codes into a state that serving keeps. `ranker` scores states for one user.
`evaluator` scores whole slates.
"""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx_ir
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.export import Dim

from slaterank.columns import ITEM, SHOWN_AT
from slaterank.config.schema import Schema
from slaterank.features.counters import FADING
from slaterank.features.encoding import Encoder
from slaterank.features.history import History, HistoryRules
from slaterank.features.past import Describer, past_of
from slaterank.features.windows import window_of
from slaterank.nn.backbones import Parts
from slaterank.nn.heads import Score
from slaterank.nn.reranking import KEY_WIDTH, KINDS, Evaluator
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.digest import digest
from slaterank.training.manifest import FORMAT, MANIFEST, TWIN, Manifest

ANY = Dim.DYNAMIC
ROWS, EVENTS = (0,), (1,)


class _Graph(nn.Module):
    def __init__(self, function: Callable[..., object], modules: list[nn.Module]) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, *inputs: Tensor) -> object:
        return self.function(*inputs)


def export(
    checkpoint: Checkpoint,
    evaluator: Evaluator | None,
    schema: Schema,
    folder: Path,
    twin: Checkpoint | None = None,
    seen: Mapping[str, float] = {},
) -> None:
    encoder, networks = checkpoint.encoder, [member.network for member in checkpoint.members]
    score, lead = Score(encoder.outcomes, schema.score_weights), networks[0]
    modules = [*networks, score, *([evaluator] if evaluator else [])]
    twins = [m.network for m in twin.members] if twin and twin is not checkpoint else []
    five = pa.table({ITEM: [None] * 5})
    item = dict(zip(("codes", "floats"), map(torch.from_numpy, encoder.items(five)), strict=True))

    def item_parts(codes: Tensor, floats: Tensor) -> list[Parts]:
        """Those of each network, and then the evaluator's."""
        fields = [network.item_fields(codes, floats) for network in networks]
        parts = [
            network.item_side(own, floats) for network, own in zip(networks, fields, strict=True)
        ]
        return parts + ([{"keys": evaluator.describe(fields[0])}] if evaluator else [])

    examples = item_parts(**item)
    widths = [part.shape[-1] for parts in examples for part in parts.values()]

    def items(codes: Tensor, floats: Tensor) -> Tensor:
        return torch.cat([p for parts in item_parts(codes, floats) for p in parts.values()], -1)

    def ranker(*given: Tensor) -> tuple[Tensor, ...]:
        inputs = dict(zip(asked, given, strict=True))
        states, candidate, floats, slots, counters = (inputs[name].unsqueeze(0) for name in rows)
        pieces = iter(states.split(widths, -1))
        parts = [{name: next(pieces) for name in names} for names in examples]
        of_slate, of_item = inputs["user_floats"][..., :0], floats[..., :0]
        if crosses := lead.crosses:
            found = crosses(
                *(inputs[name] for name in events), slots, parts[0]["compared"], counters
            )
            of_slate, of_item = crosses.standardized(*found)
        user = (
            inputs["user"],
            inputs["user_floats"],
            of_slate,
            inputs["recent"],
            inputs["recent_outcomes"],
        )
        numbers = lead.pair_numbers(inputs["user_floats"].unsqueeze(1), parts[0], floats, of_item)
        each = []
        for network, own in zip(networks, parts, strict=False):
            side = network.user_side(*user)
            each.append(
                network.logits(side, network.pair_side(side, own, candidate, floats, numbers))
            )
        logits = ((each[0] + each[1]) / 2 if checkpoint.partner else each[0])[0]
        predictions = lead.heads(logits)
        return score(predictions), predictions, logits

    folder.mkdir(parents=True, exist_ok=True)
    user, past, rows = _examples(encoder, schema, items(**item).detach().numpy())
    events = "past_floats", "past_slots", "past_vectors"
    asked = {name: torch.from_numpy(array) for name, array in (user | past | rows).items()}
    varying = dict.fromkeys(rows, ROWS) | dict.fromkeys(events, EVENTS)
    _save(_Graph(items, modules), item, dict.fromkeys(item, ROWS), folder / "items.onnx", twins)
    _save(_Graph(ranker, modules), asked, varying, folder / "ranker.onnx", twins)

    if evaluator:

        def utilities(states: Tensor, logits: Tensor, slates: Tensor) -> Tensor:
            keys = states[:, -KINDS * KEY_WIDTH :]
            found = evaluator(keys[slates], logits[slates], torch.ones_like(slates))
            total: Tensor = score(evaluator.heads(found)).sum(-1)
            return total

        slates = torch.zeros(3, 4, dtype=torch.int64)
        inputs = {"states": asked["states"], "logits": ranker(*asked.values())[-1].detach()}
        sizes = {"states": ROWS, "logits": ROWS, "slates": (0, 1)}
        path = folder / "evaluator.onnx"
        _save(_Graph(utilities, modules), inputs | {"slates": slates}, sizes, path)

    encoder.save(folder)
    rerank = checkpoint.objective.model.rerank if evaluator else None
    manifest = Manifest(FORMAT, "", schema.model_dump(), rerank.model_dump() if rerank else None)
    manifest.twin, manifest.seen = bool(twins), dict(seen)
    manifest.version = digest(msgspec.json.encode(manifest), sorted(folder.iterdir()))
    (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)))


def _examples(
    encoder: Encoder, schema: Schema, states: NDArray[Any]
) -> list[dict[str, NDArray[Any]]]:
    """The inputs of `ranker`: those of the user, of their past, and of each item."""
    rules, count = HistoryRules(schema), len(states)
    traits = Describer(encoder)(pa.table({ITEM: [None] * count}))
    window = window_of(History([], np.zeros(7, rules.dtype), []), rules)
    context, now = np.zeros((1, len(rules.context)), np.int32), np.zeros(1, np.int64)
    past = past_of(window, traits.take(np.zeros((1, 7), int)), now, context, rules, encoder.recent)
    user, candidate = encoder.one_user({SHOWN_AT: 0}), encoder.candidates({}, count)
    counters = np.zeros((count, 1 + len(encoder.crossed), 1 + len(FADING)), np.float32)
    rows = {"states": states, "candidate": candidate.codes, "candidate_floats": candidate.floats}
    return [
        {"user": user.codes, "user_floats": user.floats},
        {name.replace("keys", "slots"): abs(array) for name, array in past._asdict().items()},
        rows | {"slots": traits.keys, "counters": counters},
    ]


def _save(
    graph: _Graph,
    inputs: Mapping[str, Tensor],
    varying: Mapping[str, Sequence[int]],
    path: Path,
    twins: Sequence[nn.Module] = (),
) -> None:
    """`varying` names the dimensions of each input that may have any size.

    The graph is also saved with the weights of `twins` in place of its first modules'. That comes
    before it is optimized, which folds weights together.
    """
    shapes = tuple(dict.fromkeys(varying.get(name, []), ANY) for name in inputs)
    for chatty in "torch.onnx", "onnxscript":
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            graph.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            dynamic_shapes=(shapes,),
            optimize=False,
            verbose=False,
        )
    assert program
    # The exporter notes the source line, with its absolute path, behind every node.
    onnx_ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    if twins:
        _take_weights(program, _Graph(graph.function, list(twins)))
        _write(program.model, path.with_name(TWIN + path.name))
        _take_weights(program, graph)
    program.optimize()
    _write(program.model, path)


def _take_weights(program: torch.onnx.ONNXProgram, graph: _Graph) -> None:
    weights, names = graph.state_dict(), program.model.graph.initializers
    program.apply_weights({name: weights[name] for name in names if name in weights})


def _write(model: onnx_ir.Model, path: Path) -> None:
    onnx_ir.save(model, path, external_data=f"{path.stem}.weights", size_threshold_bytes=1 << 20)
