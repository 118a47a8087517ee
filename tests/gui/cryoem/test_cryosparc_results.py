"""A CryoSPARC job in the Overview, the FSC chart and the table for a paper."""

import numpy as np
from support.cryosparc_files import job, table, volume
from support.specimens import lay_down, lone_map

from expmonitor.charts.cryoem.fsc import own_fsc_chart
from expmonitor.charts.cryoem.paper_table import paper_table


def test_a_job_without_charts_shows_its_parameters(tmp_path, opened):
    user = opened(lay_down(tmp_path / "J7", {"job.json": job(status="failed", params={"class2D_K": 50})}))
    user.until(lambda: user.model.selected)
    parameters = user.tab("Overview").sheet.parameters
    user.until(lambda: parameters.as_shown().rows)
    assert list(parameters.as_shown().rows) == [("class2D_K", 50)]


def test_the_fsc_states_the_reported_resolution_without_one_at_0_5(tmp_path, opened):
    fsc = {"N": 16, "psize": 1.5, "radwn_final_A": 4.8, "radwn_nomask_A": 4.8}
    fsc |= {"radwns": [1, 3, 4, 6], "fsc_nomask": [1, 0.6, 0.286, 0]}
    user = opened(lay_down(tmp_path / "J7", {"job.json": job(outputs={"volume": volume(fsc_info=fsc)})}))
    user.until(lambda: user.model.selected)
    assert [guide.label for guide in own_fsc_chart(user.model.context).guides] == ["0.143: 4.80 Å", "0.5: 8.00 Å"]


def test_the_paper_table_has_the_particles_voltage_and_defocus(runs, read):
    columns = {"ctf/df1_A": [9000, np.nan, 21000], "ctf/df2_A": [7000.0, 0, 19000], "ctf/accel_kv": [300.0] * 3}
    files = {"J7_001_particles.cs": table(columns), "J7_001_volume_map.mrc": lone_map(1, 0)["volume.mrc"]}
    run = read(lay_down(runs / "J7", files | {"job.json": job()}))
    values = {row[0]: row[1] for row in paper_table(run, [run]).rows}
    assert (values["Voltage (kV)"], values["Defocus range (µm)"], values["Final particles"]) == (300, "0.80 to 2.00", 3)
