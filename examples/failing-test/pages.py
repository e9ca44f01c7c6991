"""Splits a list of results into pages."""


def page_count(items: int, per_page: int) -> int:
    """How many pages it takes to show every item."""
    return items // per_page
