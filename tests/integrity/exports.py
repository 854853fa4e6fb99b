"""Runs what a check of data exports."""

import dsexplore as dx


def defined(report):
    exec(report.to_code(), names := {})
    return names


def skipper(source, **options):
    return defined(dx.check(source, deep=True, **options))["without_bad_rows"]
