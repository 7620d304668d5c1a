"""Loaders. Each entry is a `bench.workloads.job.LoaderEntry`."""
