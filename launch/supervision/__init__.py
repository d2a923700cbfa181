"""Running a job: starting its ranks, watching them, and starting them again."""
