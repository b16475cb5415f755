"""What a machine needs to run attempts: spools, the sandbox and the job queue."""
