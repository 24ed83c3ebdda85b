"""DATA FORM: the readmission cohort and its features, as `train` computes them."""

import sys

import cohora
from cohora.cohorts.readmission import Readmission
from cohora.features.extraction import extract
from cohora.features.settings import FeatureSettings

data, form = sys.argv[1:]
records = cohora.read(data)
features = extract(records, Readmission().build(records).labelled, FeatureSettings(), [form])
print(f"{len(features.patients):,} rows, {features.size / 1e6:,.0f} MB")
