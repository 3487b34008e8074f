"""Run folders, and the statistics, tables, plots and pages that are made from them."""
