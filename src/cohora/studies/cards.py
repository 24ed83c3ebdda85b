"""What a saved risk model records of its task and of its training."""

from collections.abc import Iterable
from typing import Any, Self

import polars as pl
from pydantic import BaseModel

from cohora.cohorts.task import Task
from cohora.features.coverage import Coverage
from cohora.features.scaling import Scaler
from cohora.features.settings import FeatureSettings
from cohora.studies.billing import BillingCalibration
from cohora.studies.matching import Trained
from cohora.studies.settings import TASKS
from cohora.studies.setup import Setup


class TaskCard(BaseModel):
    task: str | None
    """None for a labels file."""
    task_settings: dict[str, Any]
    source: str
    dated: bool
    """False if the training records gave only the order of visits."""
    patients: int
    features: FeatureSettings
    timed_labels: bool = False
    """Whether a labels file gave the index times, so that `predict` needs them too."""
    coverage: Coverage | None = None
    reliance: dict[str, float] | None = None
    key_tests: list[str] = []
    billing: BillingCalibration | None = None

    @classmethod
    def of(cls, setup: Setup, training: pl.DataFrame, **more: Any) -> Self:
        about = {
            "task": setup.task.name if setup.task else None,
            "task_settings": setup.task.model_dump() if setup.task else {},
            "source": setup.records.info.source,
            "dated": setup.records.info.time != "order",
            "patients": training["patient_id"].n_unique(),
            "features": setup.study.features,
            "timed_labels": setup.task is None and not setup.whole_records,
            "coverage": Coverage.from_records(
                setup.records, training, setup.study.report.min_count
            ),
        }
        return cls.model_validate(about | more)

    def made_task(self) -> Task | None:
        return TASKS[self.task](**self.task_settings) if self.task else None

    def trained(self, scalers: Iterable[Scaler]) -> Trained:
        return Trained.of(
            scalers,
            self.patients,
            self.source,
            self.dated,
            coverage=self.coverage,
            reliance=self.reliance,
            key_tests=self.key_tests,
            allows_unbilled=self.billing is not None,
        )
