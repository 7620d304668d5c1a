"""Results, warnings and verdicts, as pure functions of journals."""
