"""The event store: one table of events, whatever the source."""

from cohora.records.store import Info, Problem, Records, TableCount, TimeKind

__all__ = ["Info", "Problem", "Records", "TableCount", "TimeKind"]
