"""The paper's second reference: a Bayesian neural network, trained by SVI with Adam on the ELBO."""

import threading
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from whobenefits.learners.sahr.pooled import TrainingData
from whobenefits.notices import InputError

_FOLD_COUNT = 4
_HIDDEN_UNIT_COUNT = 32
_STEP_COUNT = 1500
_BATCH_SIZE = 128
_LEARNING_RATE = 0.01
_POSTERIOR_DRAW_COUNT = 32

# NumPyro traces a model on one stack for the whole process.
_NUMPYRO_LOCK = threading.Lock()


def require_numpyro() -> None:
    if find_spec("numpyro") is None:
        raise InputError(
            'reference="bayes" needs NumPyro, which is an optional extra. Install it with '
            'pip install ".[bayes]", or use reference="linear".'
        )


def fit_network_means(
    x: np.ndarray, data: TrainingData, is_binary: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's fold, and posterior means by fold left out, row and arm."""
    folds = np.empty(len(x), dtype=int)
    folds[np.argsort(data.treatment_basis.argmax(axis=1), kind="stable")] = (
        np.arange(len(x)) % _FOLD_COUNT
    )
    # JAX compiles once per shape, so similar sizes are padded to the same one.
    padded = np.zeros((1 << len(x).bit_length(), x.shape[1]), dtype=np.float32)
    padded[: len(x)] = x
    means = []
    for fold in range(_FOLD_COUNT):
        weights = data.weights * (folds != fold)
        batches = rng.choice(len(x), (_STEP_COUNT, _BATCH_SIZE), p=weights / weights.sum())
        batch_data = (batches, data.treatment_basis[batches], data.y[batches])
        with _NUMPYRO_LOCK:
            fitted = _build_trainer(is_binary)(
                int(rng.integers(2**31)), padded, batch_data, weights.sum()
            )
        means.append(np.asarray(fitted, dtype=float)[: len(x)])
    return folds, np.array(means)


@cache
def _build_trainer(is_binary: bool) -> Callable[..., Any]:
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import SVI, TraceMeanField_ELBO, init_to_sample
    from numpyro.infer.autoguide import AutoNormal

    def compute_outputs(parameters: dict[str, Any], x: Any) -> Any:
        hidden = jnp.tanh(x @ parameters["inner"] + parameters["bias"])
        outputs = hidden @ parameters["outer"] + parameters["level"]
        # The first output is shared, and each of the others is one arm's deviation from it.
        return outputs[:, :1] + outputs[:, 1:] / 2

    def sample_model(x: Any, treatment_basis: Any, y: Any, total_weight: Any) -> None:
        output_count = 1 + treatment_basis.shape[1]
        priors = {
            "inner": dist.Normal(
                jnp.zeros((x.shape[1], _HIDDEN_UNIT_COUNT)), max(x.shape[1], 1) ** -0.5
            ),
            "bias": dist.Normal(jnp.zeros(_HIDDEN_UNIT_COUNT), 1.0),
            "outer": dist.Normal(
                jnp.zeros((_HIDDEN_UNIT_COUNT, output_count)), _HIDDEN_UNIT_COUNT**-0.5
            ),
            "level": dist.Normal(jnp.zeros(output_count), 2.0),
        }
        parameters = {
            name: numpyro.sample(name, prior.to_event()) for name, prior in priors.items()
        }
        if is_binary:
            outcome = dist.Bernoulli(
                logits=(compute_outputs(parameters, x) * treatment_basis).sum(axis=1)
            )
        else:
            noise = numpyro.sample("noise", dist.HalfNormal(1.0))
            outcome = dist.Normal(
                (compute_outputs(parameters, x) * treatment_basis).sum(axis=1), noise
            )
        with numpyro.handlers.scale(scale=total_weight / _BATCH_SIZE):
            numpyro.sample("y", outcome.to_event(1), obs=y)

    def train_network(seed: Any, x: Any, batch_data: Any, total_weight: Any) -> Any:
        init_key, sample_key = jax.random.split(jax.random.PRNGKey(seed))
        guide = AutoNormal(sample_model, init_loc_fn=init_to_sample, init_scale=0.02)
        adam = numpyro.optim.Adam(lambda step: _LEARNING_RATE * (1 - step / _STEP_COUNT))
        svi = SVI(sample_model, guide, adam, TraceMeanField_ELBO())
        state = svi.init(
            init_key, x[batch_data[0][0]], batch_data[1][0], batch_data[2][0], total_weight
        )
        state, _ = jax.lax.scan(
            lambda state, batch: svi.update(state, x[batch[0]], *batch[1:], total_weight),
            state,
            batch_data,
        )
        posterior_draws = guide.sample_posterior(
            sample_key, svi.get_params(state), sample_shape=(_POSTERIOR_DRAW_COUNT,)
        )
        outputs = jax.lax.map(lambda parameters: compute_outputs(parameters, x), posterior_draws)
        return (jax.nn.sigmoid(outputs) if is_binary else outputs).mean(axis=0)

    return jax.jit(train_network)
