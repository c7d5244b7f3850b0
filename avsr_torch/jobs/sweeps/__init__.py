"""`-m`: each job gets its own folder, a finished job is kept, and a failed one stops no other."""
