"""Statistical disclosure control: which strings, counts and statistics may be published."""

from cohora.disclosure.policy import DisclosurePolicy

__all__ = ["DisclosurePolicy"]
