"""The two parties of a study across sites, for a transport to join. Neither does any networking."""

from cohora.studies.multisite.coordinator import Coordinator
from cohora.studies.multisite.messages import Message
from cohora.studies.multisite.site import Site

__all__ = ["Coordinator", "Message", "Site"]
