"""Reads a job's options, and arranges them for display: grouped by topic, without those that have no effect."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from expmonitor.model.run import Setting
from expmonitor.readers.decoders.values.plain import literal, whole_file

# The topics are shown in this order. An option belongs to the last topic that matches it.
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
    "do_helix": r"helical_.*|do_\w+_helical_symmetry|range_(rot|tilt|psi)|keep_tilt_prior_fixed"
    r"|do_bimodal_psi|do_restrict_xoff",
    "do_extract_helix": r"helical_.*|do_\w+_helical_\w+",
    "do_pick_helical_segments": r"helical_.*|do_amyloid",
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
    "do_refs": r"fn_refs_autopick|do_ref3d|angpix_ref|psi_sampling_autopick|do_invert_refs|do_ctf_autopick",
    "do_ctf_autopick": r"do_ignore_first_ctfpeak_autopick",
    "do_topaz": r"(do_|fn_)?topaz_.*",
    "do_topaz_train": r"topaz_(nr_particles|train_picks)|do_topaz_train_parts",
    "do_topaz_train_parts": r"topaz_train_parts",
    "do_topaz_pick": r"topaz_model|do_topaz_filaments",
    "do_topaz_filaments": r"topaz_(filament_threshold|hough_length)",
    "do_raw": r"fn_in_raw|is_multiframe|optics_group_name|fn_mtf|angpix|kV|Cs|Q0|beamtilt_[xy]",
    "do_other": r"fn_in_other|node_type|optics_group_particles",
    "do_save_ps": r"group_for_ps",
    "do_fom_threshold": r"minimum_pick_fom",
    "do_color": r"color_label|fn_color|(blue|red)_value",
    "do_norm": r"bg_diameter|(white|black)_dust",
    "do_recenter": r"recenter_[xyz]",
    "do_extract_helical_tubes": r"do_cut_into_segments",
    "do_cut_into_segments": r"helical_(nr_asu|rise)",
    "do_class_ranker": r"rank_threshold|select_nr_(parts|classes)",
    "do_regroup": r"nr_groups",
    "do_remove_duplicates": r"duplicate_threshold|image_angpix",
    "do_filaments": r"dendrogram_.*",
    "do_restrict_xoff": r"helical_rise",
    "do_apply_helical_symmetry": r"helical_(nr_asu|(twist|rise)_initial|z_percentage)",
    "do_analyse": r"nr_movies|do_select",
    "do_select": r"select_eigenval|eigenval_(min|max)",
    "do_part": r"fn_part\d",
    "do_mic": r"fn_mic\d",
    "do_mov": r"fn_mov\d",
    "do_data": r"fn_data",
    "do_fliplabel": r"fn_fliplabel",
    "do_center_xyz": r"center_[xyz]",
    "do_resmap_locres": r"fn_resmap|pval|(min|max|step)res",
    "do_relion_locres": r"locres_sampling|randomize_at|adhoc_bfac|fn_mtf",
    "do_param_optim": r"eval_frac|optim_min_part",
    "do_polish": r"opt_params|do_own_params",
    "do_own_params": r"sigma_(vel|div|acc)",
    "do_ctf": r"do_(defocus|astig|bfactor|phase)",
    "do_tilt": r"do_trefoil",
    "do_defocus": r"focus_range|do_reg_def",
    "do_reg_def": r"lambda",
    "do_scale": r"do_(frame|tomo)_scale",
    "do_odd_aberr": r"nr_odd_aberr",
    "do_even_aberr": r"nr_even_aberr",
    "do_shift_align": r"shift_align_type",
    "do_motion": r"sigma_(vel|div)|do_sq_exp_ker",
    "do_imod_fiducials": r"fiducial_diameter",
    "do_imod_patchtrack": r"patch_(size|overlap)",
    "do_aretomo2": r"do_aretomo_(tiltcorrect|ctf)|other_aretomo_args",
    "do_aretomo_tiltcorrect": r"aretomo_tiltcorrect_angle",
    "do_aretomo_ctf": r"do_aretomo_phaseshift",
    "do_proj": r"(centre|thickness)_proj",
    "do_cryocare_train": r"tomograms_for_training|number_training_subvolumes|subvolume_dimensions",
    "do_cryocare_predict": r"care_denoising_model|ntiles_[xyz]|denoising_tomo_name",
    "do_visualize": r"halfset",
    "do_inverse": r"nr_epochs|do_store_deform",
    "do_reconstruct": r"backproject_batchsize",
    "do_hhmer": r"fn_lib|alphabet|F[123]|E",
    "do_split": r"do_random|split_size|nr_split",
    "do_select_values": r"select_(label|minval|maxval)",
    "do_discard": r"discard_.*",
}
# These count only while their switch is off.
_ALTERNATIVES = {
    "do_own_motioncor": r"fn_motioncor2_exe|gpu_ids|other_motioncor2_args",
    "do_preread_images": r"scratch_dir",
    "do_reextract": r"coords_suffix",
    "do_own_params": r"opt_params",
    "do_aniso_mag": r"do_(ctf|tilt|4thorder)",
}
_BOOKKEEPING = re.compile(r"rlnJob\w+|o|pipeline_control")


def read_job(path: Path) -> dict[str, Any]:
    """Return the options in job.star. Their values are free text, often badly quoted, so no table is enforced."""
    options = {}
    for line in whole_file(path).decode(errors="replace").splitlines():
        try:
            words = shlex.split(line)
        except ValueError:  # a lone quote in a free-text option
            words = line.split(None, 1)
        if len(words) > 1 and not words[0].startswith("#") and not re.match(r"_rlnJobOption", words[0]):
            options[words[0].removeprefix("_")] = literal(" ".join(words[1:]))
    return options


def read_old_job(path: Path) -> dict[str, Any]:
    """Return the parameters in RELION 3.0's run.job."""
    lines = (line.partition(" == ") for line in whole_file(path).decode(errors="replace").splitlines())
    return {label.strip().rstrip(":"): literal(value.strip()) for label, found, value in lines if found}


def _is_off(value: Any) -> bool:
    return value is None or value is False or value in ("No", "", "None", -1)


def _topic(name: str) -> str:
    return next((topic for topic in reversed(_TOPICS) if re.search(_TOPICS[topic], name)), "Other")


def unused_options(options: Mapping[str, Any]) -> set[str]:
    """Return the options that have no effect, because of the switches that they depend on."""

    def dependents(pattern: str) -> list[str]:
        return list(filter(re.compile(pattern).fullmatch, options))

    unused: set[str] = set()
    for switch, pattern in _ALTERNATIVES.items():
        if not _is_off(options.get(switch)):
            unused.update(dependents(pattern))
    off = [name for name in options if name in _SWITCHES and (name in unused or _is_off(options[name]))]
    for switch in off:  # the list grows, since a switch without effect counts as off
        found = dependents(_SWITCHES[switch])
        unused.update(found)
        off += [name for name in found if name in _SWITCHES and name not in off]
    return unused


def settings(options: Mapping[str, Any]) -> tuple[Setting, ...]:
    """Return the options in effect, sorted by topic. Pass the job file's or the command line's, but not both."""
    unused = unused_options(options)
    shown = {
        name: value
        for name, value in options.items()
        if not (_is_off(value) or _BOOKKEEPING.fullmatch(name) or name in unused)
    }
    if "dont_skip_align" in options and _is_off(options["dont_skip_align"]):  # a double negative, so it is on
        shown["skip_align"] = "Yes"
    found = (Setting(_topic(name), name, value) for name, value in shown.items())
    return tuple(sorted(found, key=lambda each: (_ORDER.index(each.group), each.name.lower())))
