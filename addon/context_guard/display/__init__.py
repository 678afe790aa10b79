"""Figures and words for people, the same in the log, the commands, the report and mitmweb."""
