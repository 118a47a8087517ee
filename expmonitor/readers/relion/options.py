"""A job's options as a person wants to read them: by topic, each once, and only those in force."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from expmonitor.model.run import Setting

# In the order shown. An option belongs to the last that matches.
_TOPICS = {
    "Input": r"^(fn_|in_|input_|star_)|^(i|ios|ref|continue|solvent_mask|multibody_masks)$",
    "Reference": r"^(sym|sym_name|relax_sym|ini_high|firstiter_cc|ref_correct_greyscale|trust_ref_size)$",
    "CTF": r"ctf(?!.*(exe|star))|phase_flipped",
    "Optimisation": r"^(K|iter|nr_classes|nr_iter.*|tau2?_fudge|particle_diameter|norm|scale|highres_limit|do_em)$"
    r"|zero_mask|solvent_(fsc|correct)|flatten|sgd|grad|subsets|blush|auto_refine|halves|denovo",
    "Sampling": r"sampling|healpix|^offset_|psi_step|skip_align|sigma_(ang|rot|tilt|psi)|local_ang"
    r"|^auto_(faster|\w+_angles)|allow_coarser",
    "Helix": r"heli[xc]|^range_(rot|tilt|psi)$|keep_tilt_prior",
    "Other": r"^other_args$",
    "Computing": r"gpu|queue|qsub|scratch|preread|_disc|pool|^(j|nr_mpi|nr_threads|min_dedicated|version|(do_)?pad1?)$"
    r"|skip_gridding|_exe$",
}
_ORDER = list(_TOPICS)
# job.star lists every option, also those that count only while a switch is on.
_SWITCHES = {
    "do_helix": r"helical_.*|do_\w+_helical_symmetry|range_(rot|tilt|psi)|keep_tilt_prior_fixed",
    "do_extract_helix": r"helical_.*|do_\w+_helical_\w+",
    "do_pick_helical_segments": r"helical_.*",
    "do_local_search_helical_symmetry": r"helical_(rise|twist)_(min|max|inistep)",
    "do_queue": r"qsub.*|queuename|min_dedicated",
    "use_gpu": r"gpu_ids",
    "do_ctf_correction": r"ctf_(corrected_ref|intact_first_peak|phase_flipped)",
    "dont_skip_align": r"sampling|psi_sampling|offset_(range|step)|allow_coarser|do_local_ang_searches|sigma_angles",
    "do_local_ang_searches": r"sigma_angles|relax_sym",
    "do_em": r"nr_iter_em",
    "do_grad": r"nr_iter_grad",
    "do_adhoc_bfac": r"adhoc_bfac",
    "do_auto_bfac": r"autob_lowres",
    "do_skip_fsc_weighting": r"low_pass",
    "do_phaseshift": r"phase_(min|max|step)",
    "use_gctf": r"fn_gctf_exe|do_EPA|do_ignore_ctffind_params|other_gctf_args",
    "do_dose_weighting": r"do_save_noDW|save_noDW",
    "do_rescale": r"rescale",
    "do_reextract": r"fndata_reextract|do_reset_offsets|do_recenter|recenter_[xyz]",
    "do_log": r"log_.*",
    "do_ref3d": r"ref3d_.*|fn_ref3d_autopick",
    "do_split": r"do_random|split_size|nr_split",
    "do_select_values": r"select_(label|minval|maxval)",
    "do_discard": r"discard_.*",
}
_BOOKKEEPING = re.compile(r"rlnJob\w+|o|pipeline_control")


def _is_off(value: Any) -> bool:
    return value is None or value is False or value in ("No", "", "None", -1)


def _topic(name: str) -> str:
    return next((topic for topic in reversed(_TOPICS) if re.search(_TOPICS[topic], name)), "Other")


def settings(options: Mapping[str, Any]) -> tuple[Setting, ...]:
    """`options` are those of one source: the job file and the command line say the same in other words."""
    idle = [pattern for switch, pattern in _SWITCHES.items() if switch in options and _is_off(options[switch])]
    shown = {
        name: value
        for name, value in options.items()
        if not (_is_off(value) or _BOOKKEEPING.fullmatch(name) or any(re.fullmatch(each, name) for each in idle))
    }
    if "dont_skip_align" in options and _is_off(options["dont_skip_align"]):  # a double negative, so it is on
        shown["skip_align"] = "Yes"
    found = (Setting(_topic(name), name, value) for name, value in shown.items())
    return tuple(sorted(found, key=lambda each: (_ORDER.index(each.group), each.name.lower())))
