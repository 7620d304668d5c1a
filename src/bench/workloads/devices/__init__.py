"""Devices. Each entry takes a TrialConfig and returns a Device."""
