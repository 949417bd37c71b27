"""The write journal, by which a write runs once through retries, resumes and workers."""
