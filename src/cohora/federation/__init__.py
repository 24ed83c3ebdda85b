"""The multi-site study across hospitals, on NVIDIA FLARE. Records stay where they are.

Only `components`, `party` and `session` import FLARE as they load.
"""

from cohora.federation.provisioning import provision
from cohora.federation.running import run
from cohora.federation.starting import start

__all__ = ["provision", "run", "start"]
