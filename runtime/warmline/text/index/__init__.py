"""A local index that finds documents by their words and their meaning. It can always be made again."""

from warmline.text.index.documents import Cursor, Document, Filters, Hit
from warmline.text.index.index import Index

__all__ = ["Cursor", "Document", "Filters", "Hit", "Index"]
