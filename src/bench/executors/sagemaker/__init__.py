"""Trials as SageMaker training jobs, seen from the machine that submits them."""
