"""Several runs side by side, as a page, a figure or a table for a paper."""

from afrisenti_tasks.results.report.builder import build_report
from afrisenti_tasks.results.report.model import Report

__all__ = ["Report", "build_report"]
