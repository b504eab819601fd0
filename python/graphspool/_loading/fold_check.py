"""`check_fold`: whether a model answers alike on a plain batch and on its folded twin."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from .._base import InputError, is_tensor, spelling, wrong_form

#: The gap that rounding to a type explains, as a share of the largest output.
_ROUNDING = {"bfloat16": 2**-6, "float16": 2**-8}
#: For wider types, whose sums a model takes in another order. A GPU may multiply in 10 bits.
_ON_CPU, _ON_DEVICE = 1e-4, 2e-3

_CAUSES = (
    "Folding is right only if the model's first layer does nothing with a node's neighbours but "
    "take their {reduction}. It is wrong for attention and edge weights there; for degree norms, "
    "as in GCNConv, in any layer; for dropout, an encoder or project=True before that "
    "{reduction}; for a norm over all of a batch's nodes; and for more layers than hops. A mean "
    "across relations needs num_folded as its weights."
)


def _arrays(output: Any) -> list[Any]:
    if isinstance(output, Mapping | list | tuple):
        parts = output.values() if isinstance(output, Mapping) else output
        return [array for part in parts if part is not None for array in _arrays(part)]
    if not (is_tensor(output) or np.asarray(output).dtype.kind in "biuf"):
        remedy = "Return the seeds' outputs: a tensor or an array, or a dict or tuple of those"
        raise wrong_form("what forward returned", output, remedy)
    return [output]


class _Output:
    def __init__(self, output: Any) -> None:
        arrays = _arrays(output)
        self.tolerance = max(
            _tolerance(spelling(getattr(of, "dtype", "")) for of in arrays),
            _ON_CPU if all(getattr(of, "is_cpu", True) for of in arrays) else _ON_DEVICE,
        )
        numbers = [of.detach().cpu().double().numpy() if is_tensor(of) else of for of in arrays]
        self.shapes = [np.shape(of) for of in numbers]
        self.values = np.concatenate([np.empty(0), *map(np.ravel, numbers)])

    def gap(self, other: "_Output") -> float:
        a, b = self.values, other.values
        differ = (a != b) & ~(np.isnan(a) & np.isnan(b))
        return float(np.nan_to_num(abs(a[differ] - b[differ]), nan=np.inf).max(initial=0))


def _tolerance(dtypes: Iterable[str]) -> float:
    return max((_ROUNDING.get(name, 0.0) for name in dtypes), default=0.0)


def compare(
    forward: Callable[[Any], Any],
    batches: tuple[Callable[[], Any], Callable[[], Any]],
    reduction: str,
    dtypes: Iterable[str],
    layers: bool,
) -> float:
    """`batches` make the plain batch and the folded one, whose columns have `dtypes`."""
    if not callable(forward):
        raise wrong_form("forward", forward, "Give a function from a batch to its seeds' outputs")
    plain = _Output(forward(batches[0]()))
    if not (finite := plain.values[np.isfinite(plain.values)]).size:
        raise InputError(
            "forward gave no finite number on a plain batch, so there is nothing to compare. "
            "Return the seeds' outputs, and look for NaN in the features."
        )
    largest, batch = float(abs(finite).max()), batches[1]()
    try:
        output = forward(batch)
    except (LookupError, RuntimeError, ValueError) as error:
        raise InputError(
            f"the model works on a plain batch and fails on a folded one: {error}. A stand-in's "
            "n_id and e_id are -1, and so are its labels and times, so a model that looks rows up "
            "by those cannot be folded. Leave fold= out."
        ) from error
    folded = _Output(output)
    if folded.shapes != plain.shapes:
        raise InputError(
            f"forward gave shapes {plain.shapes} on a plain batch and {folded.shapes} on a folded "
            "one. Only the seeds' outputs can agree: return those, as out[: batch.batch_size]."
        )
    gap, allowed = plain.gap(folded), largest * max(plain.tolerance, _tolerance(dtypes))
    if gap <= allowed:
        return gap
    again = _Output(forward(batches[0]()))
    if again.shapes != plain.shapes or plain.gap(again) > allowed:
        raise InputError(
            "forward gives other outputs each time on the same batch, so folding cannot be "
            "checked. Turn dropout off with model.eval(). Dropout before the first layer is wrong "
            "under folding, and is then not noticed."
        )
    blocks = " Under layers=True the model must go block by block." if layers else ""
    raise InputError(
        f"with fold={reduction!r} the model's outputs differ by up to {gap:.3g}, where the largest "
        f"is {largest:.3g} and rounding explains {allowed:.3g}. "
        f"{_CAUSES.format(reduction=reduction)}{blocks} Give fold= the first layer's own "
        "aggregation, or leave it out."
    )
