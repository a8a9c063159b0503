"""Orchestration: refresh, decide, deliver. The rules that it applies are all in `trust/`."""
