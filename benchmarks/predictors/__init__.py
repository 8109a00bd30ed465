"""Which cheap scores predict transfer? analysis/predictors/README.md describes the study."""
