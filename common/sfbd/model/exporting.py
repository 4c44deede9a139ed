"""`sfbd export`: a model as one ONNX file, which needs neither sfbd nor torch."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sfbd.diffusion.solvers import solve
from sfbd.errors import SfbdError
from sfbd.model.sampling import guided, start
from sfbd.model.trained import load
from sfbd.output.staging import new_output


class _Step(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        model = load(folder, "cpu")
        self.spec, self.predictor = model.spec, model.predictor
        self.predictor.dtype = torch.float32

    def forward(self, x: Tensor, sigma: Tensor, labels: Tensor) -> Tensor:
        settings, sigma = self.spec.sample, sigma.expand(x.shape[0], 1, 1, 1)
        denoised = guided(self.predictor, settings, x, sigma, labels, bool(self.spec.classes))
        return denoised.where(sigma > 0, start(self.predictor, settings, x))


def export_onnx(folder: Path, out: Path) -> None:
    """The graph is the guided D(x, σ), and the solver is in its metadata: see `_recipe`.

    At σ = 0 the graph turns noise into the solver's start.
    """
    if out.suffix.lower() != ".onnx":
        raise SfbdError(f"--out must be a .onnx file, not {out}")
    if not find_spec("onnxscript"):
        raise SfbdError("export needs the onnx extra: pip install '.[onnx]'")
    step, batch = _Step(folder).eval(), torch.export.Dim("batch")
    example = torch.zeros(2, *step.spec.shape), torch.ones(()), torch.full((2,), -1)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with new_output(out) as staged, warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            step,
            example,
            input_names=["x", "sigma", "labels"],
            output_names=["denoised"],
            dynamic_shapes=({0: batch}, None, {0: batch}),
            verbose=False,
        )
        assert program
        graph = program.model.graph
        parts: list[Any] = [graph, *graph.all_nodes(), *graph.inputs, *graph.initializers.values()]
        for part in parts:
            part.metadata_props.clear()  # Stack traces, with this machine's paths.
        program.model.metadata_props["sfbd"] = json.dumps(_recipe(step))
        program.save(staged, external_data=False)


def _recipe(step: _Step) -> dict[str, object]:
    """Every solver is linear: each x is a weighted sum of the noises and the predictions so far.

    So the solver is run on unit vectors, one for each of those terms, and the weights are read off.
    Term 0 is an image of ones, and the last x is the sample.
    """
    settings, steps, terms = step.spec.sample, [], ["ones"]
    units = torch.eye(3 * settings.levels + 3, dtype=torch.float64)[:, None, None, None]

    def new_term(kind: str) -> Tensor:
        terms.append(kind)
        return units[len(terms) - 1]

    def denoise(x: Tensor, sigma: Tensor) -> Tensor:
        noises = len(terms) - 1 - max(n for n, kind in enumerate(terms) if kind != "noise")
        weights = np.asarray(x.flatten()[: len(terms)]).tolist()
        steps.append({"noises": noises, "weights": weights, "sigma": float(sigma)})
        return new_term("prediction")

    x = denoise(new_term("noise"), torch.zeros(()))
    solve(
        settings,
        denoise,
        x,
        x.new_full((1, 1, 1, 1), settings.sigma_max),
        lambda: new_term("noise"),
    )
    return {"shape": step.spec.shape, "classes": list(step.spec.classes), "steps": steps}
