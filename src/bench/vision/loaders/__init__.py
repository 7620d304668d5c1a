"""Loaders. Each entry is a `bench.workload.job.LoaderEntry`."""
