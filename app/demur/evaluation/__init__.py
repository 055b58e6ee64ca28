"""Runs over labelled data: measures, reports and calibration."""
