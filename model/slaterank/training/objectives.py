"""The four methods. Each wraps the network that will be served in what only training needs.

Every loss here is a sum over the batch's rows.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from slaterank.config.model import Model
from slaterank.features.layout import Layout
from slaterank.nn.embedding import FieldEmbedding
from slaterank.nn.heads import Heads, Targets
from slaterank.nn.layers import POSITIONS, by_position
from slaterank.nn.network import Network, Sides
from slaterank.nn.sar import SlatePath, joint_loss, similarity_loss, slate_prediction_loss
from slaterank.training.batches import Batch
from slaterank.training.hardware import seed_torch


class Loss(NamedTuple):
    total: Tensor
    tasks: Tensor  # the part that the validation loss can be held against


class Objective(nn.Module):
    """What the fit loop trains: `forward` gives a batch's `Loss`, and `predict` its logits."""

    needs_slate = False  # whether `predict` does
    trains_on_slates = True  # if not, batches leave out the held-out rows of their slates
    interval = 1  # `forward` is asked for the `full` loss once in so many steps

    @property
    def heads(self) -> Heads:
        raise NotImplementedError

    def predict(self, batch: Batch) -> Tensor:
        raise NotImplementedError


class Baseline(Objective):
    """Equation 8."""

    def __init__(self, layout: Layout, model: Model) -> None:
        super().__init__()
        self.layout, self.model = layout, model
        self.trains_on_slates = model.method != "baseline" or model.position_bias
        self.network = Network(layout, model)
        self.position = nn.Parameter(torch.zeros(POSITIONS, sum(layout.outputs)))

    def forward(self, batch: Batch, full: bool = True) -> Loss:
        sides = self.sides(batch)
        return self.task_loss(self.network.logits(sides.user, sides.pairs), batch.targets)

    @property
    def heads(self) -> Heads:
        return self.network.heads

    def predict(self, batch: Batch) -> Tensor:
        logits: Tensor = self.network(batch.inputs)
        return logits

    def sides(self, batch: Batch) -> Sides:
        sides = self.network.sides(batch.inputs)
        if sides.item.requires_grad:
            self._penalize_id(sides.user.fields, batch.counted.sum(1, keepdim=True))
            self._penalize_id(sides.item, batch.counted)
        return sides

    def task_loss(self, logits: Tensor, targets: Targets) -> Loss:
        model = self.model
        if model.position_bias:
            terms = by_position(self.position, logits.shape[1])
            logits = logits + (terms - terms[0])
        loss = self.heads.loss(logits, targets)
        if (
            model.listwise_weight
            and logits.shape[1] > 1
            and self.layout.outcomes[0].kind == "binary"
        ):
            return Loss(
                loss + model.listwise_weight * self.heads.listwise_loss(logits, targets), loss
            )
        return Loss(loss, loss)

    def _penalize_id(self, fields: Tensor, rows: Tensor) -> None:
        """The L2 penalty of the first field, added straight to its gradient, once for each row."""
        pull = fields.detach().select(-2, 0) * (2 * self.model.embedding_l2 * rows).unsqueeze(-1)

        def penalized(gradient: Tensor) -> Tensor:
            gradient = gradient.clone()
            gradient.select(-2, 0).add_(pull)
            return gradient

        fields.register_hook(penalized)


class Sar(Baseline):
    """Equations 9 to 14 as published: the tasks are trained through the slate path alone."""

    def __init__(self, layout: Layout, model: Model) -> None:
        super().__init__(layout, model)
        assert self.network.user_path
        self.user_path = self.network.user_path
        plus, dim = self.user_path.plus, model.embedding_dim
        self.slate_embedding = (
            self.network.item_embedding if plus else FieldEmbedding(layout.item, dim, 0.0)
        )
        self.slate_fields = [0, layout.category] if layout.category else [0]
        widths = self.network.user_width, model.latent_dim, len(self.slate_fields), dim
        self.slate_path = SlatePath(model.slate_encoder, *widths, plus=plus)

    def forward(self, batch: Batch, full: bool = True) -> Loss:
        sides = self.sides(batch)
        user_latent = self.user_path.user_latent(sides.user.flat)
        slate_latent = self.slate_latent(sides, batch)
        logits = self.network.logits(sides.user, sides.pairs, slate_latent)
        similarity = similarity_loss(user_latent, slate_latent, batch.counted)
        loss, tasks = self.task_loss(logits, batch.targets)
        return Loss(joint_loss(loss, similarity, self.model.similarity_weight), tasks)

    @property
    def has_slate_path(self) -> bool:
        """Whether it is trained; the data may turn that of `sar_plus` off."""
        return self.model.method == "sar" or self.model.slate_path_weight > 0

    def slate_latent(self, sides: Sides, batch: Batch) -> Tensor:
        shared = self.slate_embedding is self.network.item_embedding
        target = self._describe(sides.item if shared else self.slate_embedding(batch.item))
        slate = target if batch.other is None else self._describe(self.slate_embedding(batch.other))
        return self.slate_path.slate_latent(slate, batch.mask, sides.user.flat, target)

    def _describe(self, fields: Tensor) -> Tensor:
        """Equation 9: an item of the slate is its id and its category."""
        return torch.stack([fields[:, :, field] for field in self.slate_fields], -2)


class SarPlus(Sar):
    """Trains the served path on the tasks, and gives the slate path no reason to collapse.

    The similarity loss moves only l_u, and the user side must predict which items the slate holds.
    """

    interval = 3  # the full loss has the slate path, which is a second forward pass

    def forward(self, batch: Batch, full: bool = True) -> Loss:
        model, network, sides = self.model, self.network, self.sides(batch)
        user_latent = self.user_path.user_latent(sides.user.flat)
        served = network.logits(sides.user, sides.pairs, user_latent)
        loss, tasks = self.task_loss(served, batch.targets)
        if model.slate_prediction_weight:
            shown = sides.pairs["traits"]
            if batch.other is not None and batch.other_floats is not None:
                others = network.item_fields(batch.other, batch.other_floats)
                shown = network.item_embedding.embedded(others)
            prediction = slate_prediction_loss(sides.user.taste, shown, batch.mask)
            loss = loss + model.slate_prediction_weight * prediction
        if not (full and self.has_slate_path):
            return Loss(loss, tasks)
        slate_latent = self.slate_latent(sides, batch)
        informed = network.logits(sides.user, sides.pairs, slate_latent)
        loss = loss + model.slate_path_weight * self.task_loss(informed, batch.targets).total
        similarity = similarity_loss(user_latent, slate_latent.detach(), batch.counted)
        return Loss(joint_loss(loss, similarity / model.latent_dim, model.similarity_weight), tasks)


class Pfd(Baseline):
    """Privileged feature distillation: a baseline imitates a SAR network that has no λ."""

    def __init__(self, layout: Layout, model: Model) -> None:
        super().__init__(layout, model)
        self.teacher = Sar(layout, model.model_copy(update={"method": "sar"}))

    def forward(self, batch: Batch, full: bool = True) -> Loss:
        teacher, sides, its = self.teacher, self.sides(batch), self.teacher.sides(batch)
        informed = teacher.network.logits(its.user, its.pairs, teacher.slate_latent(its, batch))
        served = self.network.logits(sides.user, sides.pairs)
        taught = teacher.task_loss(informed, batch.targets).total
        loss, tasks = self.task_loss(served, batch.targets)
        soft = Targets(self.heads.expected(informed.detach()), batch.targets.weights)
        imitation = self.model.distillation_weight * self.heads.loss(served, soft)
        return Loss(taught + loss + imitation, tasks)


OBJECTIVES: dict[str, type[Baseline]] = {
    "baseline": Baseline,
    "pfd": Pfd,
    "sar": Sar,
    "sar_plus": SarPlus,
}


def new_objective(layout: Layout, model: Model) -> Baseline:
    seed_torch(model)
    return OBJECTIVES[model.method](layout, model)
