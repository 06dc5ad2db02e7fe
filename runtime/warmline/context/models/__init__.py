"""Summaries written by a model."""

from warmline.context.models.summarizer import ModelSummarizer

__all__ = ["ModelSummarizer"]
