"""Writes the files of RELION 5's tomography jobs."""


def _table(block, labels, rows):
    lines = [f"data_{block}", "", "loop_", *(f"_{label} #{at}" for at, label in enumerate(labels, 1))]
    return "\n".join([*lines, *("\t".join(map(str, row)) for row in rows), "", ""]).encode()


def series_table(name, defocus=30000):
    """Return 13 tilts in order of time: 0°, 3°, -3° and so on. The last one has moved by 3,000 movie pixels."""
    labels = "MicrographMovieName TomoNominalStageTiltAngle MicrographPreExposure DefocusU DefocusV AccumMotionTotal"
    angles = [0, *(sign * angle for angle in range(3, 19, 3) for sign in (1, -1))]
    rows = [
        (f"frames/{name}_{at}.mrc", angle, 3 * at, defocus + 100 * angle + 50, defocus + 100 * angle - 50, 5 + at)
        for at, angle in enumerate(angles)
    ]
    rows[-1] = (*rows[-1][:-1], 3000)
    return _table(name, [f"rln{label}" for label in labels.split()], rows)


def job_files(job, list_file, names, defocus=30000):
    """Return a job's list of series and each one's table, by path within the job."""
    labels = "rlnTomoName", "rlnTomoTiltSeriesStarFile", "rlnTomoTiltSeriesPixelSize", "rlnMicrographOriginalPixelSize"
    files = {f"tilt_series/{name}.star": series_table(name, defocus - 1000 * at) for at, name in enumerate(names)}
    return files | {
        list_file: _table("global", labels, [(name, f"{job}/tilt_series/{name}.star", 1.35, 0.5) for name in names])
    }


def write_job(project, job, list_file, names, source=""):
    """Write a job that has succeeded, and return its folder."""
    files = job_files(job, list_file, names) | {"RELION_JOB_EXIT_SUCCESS": b""}
    files["job.star"] = _table(
        "joboptions_values", ["rlnJobOptionVariable", "rlnJobOptionValue"], [("in", source or "x")]
    )
    (project / job / "tilt_series").mkdir(parents=True)
    for name, data in files.items():
        (project / job / name).write_bytes(data)
    return project / job
