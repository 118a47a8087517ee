"""The role, direction and subset that are guessed from a metric's name."""

import pytest

from expmonitor.model.meaning import METRIC_WORD, SeriesRole, guess_meaning, is_held_out, is_metric_word, is_split_word

NAMES = {
    (SeriesRole.RESULT, "max"): """
        valAcc testacc acc1 Acc@5 Prec@1 best_acc top1 eval_top5 val_sparse_categorical_accuracy aAcc mIoU val/IoU
        metrics/mAP50-95(B) metrics/precision(B) coco/bbox_mAP_75 AP50 eval_rougeL eval_rougeLsum rouge1 BLEU-4 chrF
        charts/episodic_return test_return_mean AverageTestEpRet eprewmean rollout/ep_rew_mean eval/success_rate
        val_f1 weighted_f1 F1Score val_AUROC roc_auc val_dice PSNR ms_ssim nDCG@10 Recall@20 hits@10 pass@1 val_r2
        eval_matthews_correlation eval_exact_match acc_norm
        val_dice_coef test_battle_won_mean NDS Rank-1 val_MulticlassJaccardIndex eval_rewards/accuracies
    """,
    (SeriesRole.RESULT, "min"): """
        dev_wer CER top5_err top1_error error_rate val_mae val_RMSE val_mean_squared_error fid50k_full fid_score LPIPS
        temperature_mae brier_score minADE val/epe EER
    """,
    (SeriesRole.LOSS, "min"): """
        loss Loss/val valloss validation/lm_loss val_dice_loss loss/dice loss_iou reward_loss LossPi train_loss_step
        weighted_loss ppl eval/perplexity nll_loss val_bpb cross_entropy negative_log_likelihood entropy_loss cost
        speed_loss errG bits/dim val_l1
    """,
    (SeriesRole.SPEED, "max"): "SamplesPerSec eval_samples_per_second tokens/s charts/SPS time/fps TFLOPs wps mfu",
    (
        SeriesRole.SPEED,
        "min",
    ): "eval_runtime data_time time_this_iter_s epoch_time elapsed_time_per_iteration_ms loss_time",
    (SeriesRole.SETTING, "min"): "lr lr/pg0 lr-Adam Loss/learning_rate loss_scale loss_weight f1_threshold batch_size",
    (SeriesRole.COUNTER, "min"): "epoch global_step trainer/global_step num_updates TotalEnvInteracts consumed_samples",
    (SeriesRole.METRIC, "min"): """
        reward_std StdEpRet acc_stderr loss_std_dev grad_norm grad_acc_steps heatmap rollout/ep_len_mean losses/entropy
        losses/approx_kl losses/explained_variance rewards/rejected real_score best_acc_epoch hp_metric zeta interval
    """,
}


@pytest.mark.parametrize(("role", "goal"), NAMES)
def test_a_name_gives_the_role_and_the_direction(role, goal):
    guessed = {name: guess_meaning(name) for name in NAMES[role, goal].split()}
    assert {name: (each.role, each.goal) for name, each in guessed.items()} == dict.fromkeys(guessed, (role, goal))
    assert {each.can_rank for each in guessed.values()} == {role in (SeriesRole.RESULT, SeriesRole.LOSS)}


@pytest.mark.parametrize(
    ("name", "split", "family"),
    [
        ("valAcc", "val", "Acc"),
        ("Loss/val", "val", "Loss"),
        ("dev_wer", "val", "wer"),
        ("held_out_loss", "val", "loss"),
        ("metrics/holdout_auc", "val", "metrics/auc"),
        ("AverageTestEpRet", "test", "AverageEpRet"),
        ("train/val_loss", "val", "train/loss"),
        ("eval_train_acc", "train", "eval_acc"),
        ("train/train_loss", "train", "train_loss"),
        ("value_loss", "", "value_loss"),
        ("latest_loss", "", "latest_loss"),
        ("reward_std_dev", "", "reward_std_dev"),
        ("test", "", "test"),
    ],
)
def test_the_subset_is_found_anywhere_in_the_name(name, split, family):
    assert (guess_meaning(name).split, guess_meaning(name).family) == (split, family)


def test_the_words_that_show_a_log_can_rank_its_runs():
    words = """loss reward perplexity accuracy EpRet acc ep_rew ppl auc auroc f1 rmse mae nll elbo bleu psnr ssim mIoU
        dice wer cer fid mAP episodic_return top1 Prec@1"""
    names = words.split()
    assert [name for name in names if not (METRIC_WORD.search(name) and guess_meaning(name).can_rank)] == []
    assert not METRIC_WORD.search("error score cost map lr access")


def test_held_out_names():
    names = ["val", "valloss", "dev_wer", "Loss/test", "value_loss", "latest_loss", "reward_std_dev", "train_loss"]
    assert list(filter(is_held_out, names)) == names[:4]


def test_split_words_and_metric_words():
    words = ["Train", "dev", "loss", "F1", "acc", "resnet", "lr", "r"]
    assert list(filter(is_split_word, words)) == ["Train", "dev"]
    assert list(filter(is_metric_word, words)) == ["loss", "F1", "acc"]
