"""FHIR R4, as bundles or bulk NDJSON."""

from cohora.readers.sources.fhir.source import fhir

__all__ = ["fhir"]
