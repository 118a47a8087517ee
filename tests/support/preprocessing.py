"""RELION's preprocessing jobs, written as RELION writes them: a micrograph at a time, and the table last."""

import math

OPTICS = {
    "rlnOpticsGroup": [1],
    "rlnMicrographOriginalPixelSize": [0.5],
    "rlnVoltage": [300.0],
    "rlnMicrographPixelSize": [1.0],
}


def loop(name, columns):
    labels = "".join(f"_{label} #{at}\n" for at, label in enumerate(columns, 1))
    rows = "".join(" ".join(map(str, row)) + " \n" for row in zip(*columns.values(), strict=True))
    return f"\n# version 30001\n\ndata_{name}\n\nloop_ \n{labels}{rows} \n"


class Job:
    folder_name = table = source = ""

    def __init__(self, project, names):
        self.folder, self.rows = project / self.folder_name, {}
        self.write("job.star", f"data_joboptions_values\nloop_\n_rlnJobOptionVariable #1\nfn_in {self.source}\n")
        self.write("run.out", "")
        self.begin(names)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def given(self, name):
        return f"MotionCorr/job002/{name}.mrc"

    def begin(self, names):
        (self.folder / "RELION_JOB_EXIT_SUCCESS").unlink(missing_ok=True)
        with (self.folder / "run.out").open("a") as log:
            log.write(" for the following micrographs: \n" + "".join(f"  * {self.given(each)}\n" for each in names))
            log.write("   * 50 (ok)\n000/??? sec ~~(,_,\r   1/   4 sec ...\n")

    def add(self, name, **cells):
        self.rows[name] = {"rlnMicrographName": f"MotionCorr/job002/{name}.mrc", "rlnOpticsGroup": 1, **cells}

    def end(self):
        rows = list(self.rows.values())
        columns = {key: [row[key] for row in rows] for key in rows[0]} if rows else {}
        self.write(self.table, self.joined(columns))
        self.write("RELION_JOB_EXIT_SUCCESS", "")

    def joined(self, columns):
        return loop("optics", OPTICS) + (loop("micrographs", columns) if columns else "")


class MotionCorr(Job):
    folder_name, table, source = "MotionCorr/job002", "corrected_micrographs.star", "Import/job001/movies.star"

    def given(self, name):
        return f"{name}.tiff"

    def do(self, name, step=1.0):
        """Three moves of 5 `step` movie pixels, of which the first is early, and a frame that is left out."""
        general = "_rlnMicrographBinning 2\n_rlnMicrographOriginalPixelSize 0.5\n_rlnMicrographDoseRate 2\n"
        general += "_rlnImageSizeZ 5\n"
        shifts = {
            "rlnMicrographFrameNumber": [1, 2, 3, 4, 5],
            "rlnMicrographShiftX": [0, 3 * step, 6 * step, 3 * step, -9999],
            "rlnMicrographShiftY": [0, 4 * step, 8 * step, 12 * step, -9999],
        }
        hot = loop("hot_pixels", {"rlnCoordinateX": [1], "rlnCoordinateY": [2]})
        self.write(f"{name}.star", f"data_general\n\n{general}_rlnVoltage 300\n" + loop("global_shift", shifts) + hot)
        motion = {"rlnAccumMotionTotal": 15 * step, "rlnAccumMotionEarly": 5 * step, "rlnAccumMotionLate": 10 * step}
        self.add(name, rlnMicrographMetadata=f"{self.folder_name}/{name}.star", **motion)


class CtfFind(Job):
    folder_name, table = "CtfFind/job003", "micrographs_ctf.star"
    source = "MotionCorr/job002/corrected_micrographs.star"

    def do(self, name, defocus=10000.0, limit=4.0, phase=0.0, files=True):
        head = "# Output from CTFFind version 4.1.14\n# Pixel size: 1.4 Angstroms ; acceleration voltage: 300.0 keV\n"
        if files:
            self.write(f"{name}_PS.txt", f"{head}1.0 {defocus + 100} {defocus - 100} 30.0 {phase} 0.1 {limit}\n")
            curves = "0 0.1 0.2\n9 9 9\n0.1 0.8 0.3\n0 1 0.25\n1 0.9 0.2\n0.2 0.2 0.2\n"
            self.write(f"{name}_PS_avrot.txt", head + curves)
        self.add(
            name,
            rlnCtfImage=f"{self.folder_name}/{name}_PS.ctf:mrc",
            rlnDefocusU=defocus + 100,
            rlnDefocusV=defocus - 100,
            rlnCtfFigureOfMerit=0.1,
            rlnCtfMaxResolution=999.0 if math.isinf(limit) else limit,
        )


class AutoPick(Job):
    folder_name, table, source = "AutoPick/job004", "summary.star", "CtfFind/job003/micrographs_ctf.star"
    suffix, merit = "_autopick.star", 0.5

    def do(self, name, picks=3):
        columns = {"rlnCoordinateX": range(picks), "rlnCoordinateY": range(picks)}
        columns["rlnAutopickFigureOfMerit"] = [self.merit] * picks
        self.write(name + self.suffix, loop("", columns) if picks else "")
        self.add(name, rlnGroupNrParticles=picks)

    def begin(self, names):
        super().begin(names)
        self.write(f"coords_suffix{self.suffix}", f"{self.source}\n")

    def joined(self, columns):
        return loop("", columns)


class ManualPick(AutoPick):
    folder_name, table, suffix, merit = "ManualPick/job005", "manualpick.star", "_manualpick.star", -999
