"""One file for each kind of attempt. A step turns facts into a job, and the job's files into an outcome."""
