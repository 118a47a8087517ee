"""The reader of jobs and projects of RELION 3.0 to 5.

`reader` reads a job by passing it to each `job.FileGroup` in turn. The sub-packages hold those groups, by type of job,
and the other modules parse the files that jobs of any type have.
"""
