"""From a run's record to its figures: tables, statistics, the summary and expectations."""
