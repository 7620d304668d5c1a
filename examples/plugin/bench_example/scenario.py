"""`stage=statistics`: times a pass that takes the mean of the inputs, as for normalising them."""

import numpy as np

from bench.plugins import Meter, Trial


def run(trial: Trial) -> None:
    with trial.open_job() as job:
        loader, stepper = trial.build(job)
        length = job.config.measure
        meter = Meter(stepper.clock, trial.reporter)
        total, values = 0.0, 0
        with loader(job, job.timed_split, length.epochs) as batches:
            trial.end_setup()
            if not length.epochs:
                next(batches)  # the loader's start-up stays outside the window
            meter.open(length)
            for batch in batches:
                if meter.batch_ready():
                    break
                inputs = np.asarray(batch.content[0])
                total += inputs.sum(dtype=float)
                values += inputs.size
                meter.step_done(batch.samples)
            meter.close()
        trial.reporter.metrics(input_mean=total / values)
        trial.report_window(meter)
