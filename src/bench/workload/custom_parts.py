"""The user's own model, optimiser, step, forward pass, loss and output."""

from collections.abc import Callable
from typing import Any

from bench.core.errors import WorkloadError
from bench.core.sections import Part
from bench.workload.job import Job

# Takes a model and a batch, and returns outputs and targets.
Forward = Callable[[Any, Any], tuple[Any, Any]]
# Takes outputs and targets, and returns the mean over the batch.
Loss = Callable[[Any, Any], Any]


def forward_of(job: Job, model: Any) -> Forward:
    if not job.config.forward.factory and job.config.is_text:
        return _predict_next_tokens
    if not job.config.forward.factory:
        return lambda model, batch: (model(batch[0]), batch[1])
    own = _function("forward", job.config.forward, job, model)

    def checked(model: Any, batch: Any) -> tuple[Any, Any]:
        result = own(model, batch)
        if not isinstance(result, tuple) or len(result) != 2:
            raise WorkloadError(
                f"The forward pass returned a {type(result).__name__}. It must return "
                "(outputs, targets), which the loss and the meters are given."
            )
        return result

    return checked


def _predict_next_tokens(model: Any, batch: dict[str, Any]) -> tuple[Any, Any]:
    """The first label of each row is ignored, and so can stand in for that after its end."""
    outputs = model(**{name: values for name, values in batch.items() if name != "labels"})
    return getattr(outputs, "logits", outputs), batch["labels"].roll(-1, 1)


def step_of(job: Job, model: Any, optimizer: Any) -> Callable[[Any], Any] | None:
    """From a batch to its loss, with all that is learnt from it."""
    if not job.config.step.factory:
        return None
    own = _function("step", job.config.step, job, model, optimizer)

    def checked(batch: Any) -> Any:
        loss = own(batch)
        if tuple(getattr(loss, "shape", (0,))) not in ((), (1,)):
            raise WorkloadError(
                f"The step returned a {type(loss).__name__}. It must return the loss, as a tensor "
                "of one number."
            )
        return loss

    return checked


def loss_of(job: Job, model: Any, default: Loss) -> Loss:
    if not job.config.loss.factory:
        return default
    own = _function("loss", job.config.loss, job, model)

    def checked(outputs: Any, targets: Any) -> Any:
        loss = own(outputs, targets)
        if tuple(getattr(loss, "shape", (0,))) not in ((), (1,)):
            raise WorkloadError("The loss must be a tensor of one number: the batch's mean.")
        return loss

    return checked


def _function(
    key: str, part: Part, job: Job, model: Any, optimizer: Any = None
) -> Callable[..., Any]:
    made: Callable[..., Any] = job.make(part.factory, part.options, model, optimizer)
    if not callable(made):
        raise WorkloadError(
            f"{key}.factory returned {type(made).__name__}. It takes the context, and must return "
            "a function."
        )
    if hasattr(made, "to"):  # a PyTorch module, which may hold class weights
        made.to(job.device.target)
    return made


def custom_model(job: Job) -> Any:
    model = job.config.model
    return job.make(model.factory, model.options)


def custom_optimizer(job: Job, model: Any) -> Any:
    settings = job.config.optimizer
    options = {"lr": settings.lr, "weight_decay": settings.weight_decay} | settings.options
    return job.make(settings.factory, options, model)


class Lines:
    """They end up in the trial's log."""

    def write(self, record: dict[str, float]) -> None:
        print("  ".join(f"{name}={value:.6g}" for name, value in record.items()))


def output_of(job: Job) -> Any:
    settings = job.config.output
    output = job.make(settings.factory, settings.options) if settings.factory else Lines()
    if not callable(getattr(output, "write", None)):
        raise WorkloadError(
            f"output.factory returned {type(output).__name__}. It must have `write(record)`."
        )
    return output
