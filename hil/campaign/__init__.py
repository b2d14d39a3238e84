"""A whole experiment: its plan, its trials, where they run, and how it resumes."""
