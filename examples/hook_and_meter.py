"""A hook, a meter and an output of your own. docs/own-code.md has the command that runs them."""

import csv


class EarlyStopping:
    """Stops the run when the validation loss has not fallen for `patience` evaluations."""

    def __init__(self, context):
        self.patience = context.options.get("patience", 2)
        self.state = {"best": None, "waited": 0}

    def after_eval(self, run):
        if run.split != "val":
            return
        loss, best = run.metrics["val_loss"], self.state["best"]
        if best is None or loss < best:
            self.state = {"best": loss, "waited": 0}
        else:
            self.state["waited"] += 1
        run.log(waited=self.state["waited"])
        if self.state["waited"] >= self.patience:
            run.stop("the validation loss stopped falling")

    # With these two, a run that goes on from a checkpoint is as patient as an unbroken one.
    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


class Confidence:
    """The mean probability that the model gives to its own first guess."""

    def __init__(self, context):
        self.reset()

    def reset(self):
        self.total, self.count = 0.0, 0

    def update(self, scores, targets):
        surest = scores.float().softmax(-1).amax(-1)
        # It stays a tensor, since reading it here would make every step wait for a GPU.
        self.total, self.count = self.total + surest.sum(), self.count + surest.numel()

    def compute(self):
        return self.total / self.count


class Csv:
    """Appends each record to a file that is logged with the run."""

    def __init__(self, context):
        self.path = context.folder / "records.csv"

    def write(self, record):
        with self.path.open("a", newline="") as file:
            csv.writer(file).writerows((record["step"], *pair) for pair in record.items())
