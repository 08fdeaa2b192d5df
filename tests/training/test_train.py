"""`train` from the outside: what it says, and what it leaves."""

import json
import shutil

import numpy as np
import pytest

from rvc_mlx import Audio, RvcError, Voice
from rvc_mlx.config import load_config
from rvc_mlx.training import loop
from rvc_mlx.training.step import Stepper
from tests.support.sounds import vowel


def test_a_run_leaves_a_voice_that_converts_and_a_row_per_step(lab, cli):
    done = cli(*lab.arguments("--max-epochs", 8, "--json", opening_steps=3))
    assert done.code == 0, done.err
    assert done.json["step"] == 40 and done.json["epoch"] == 8
    assert all(
        words in done.err
        for words in ("on CPU" if "CPU" in done.json["device"] else "on GPU", "batch_size: 2")
    )
    rows = lab.rows()
    assert [int(row["step"]) for row in rows] == list(range(1, 41))
    for column in ("loss_fm", "loss_adv", "loss_disc", "grad_norm_d"):
        assert [bool(row[column]) for row in rows] == [False] * 3 + [True] * 37
    assert lab.column("loss_mel")[-10:].mean() < 0.8 * lab.column("loss_mel")[:10].mean()
    assert load_config(lab.run.config) == lab.settings(max_epochs=8, opening_steps=3)
    voice = Voice.load(done.json["voice"])
    assert voice.speakers == ("billy",) and voice.retrieval is not None
    Audio(vowel(150, 0.5, 44100), 44100).save("in.wav")
    assert (
        cli("infer", "in.wav", "--model", "billy.npz", "--workspace", lab.root, "--f0", "swiftf0").code == 0
    )
    assert len(Audio.load("in.billy.wav").samples) == 8000


def test_traces_are_bounded_by_buckets_times_phases(lab, monkeypatch):
    steppers = []
    monkeypatch.setattr(loop, "Stepper", lambda *a, **k: steppers.append(Stepper(*a, **k)) or steppers[-1])
    lab.train(20, max_frames=120, opening_steps=6, warmup_steps=10)
    assert [stepper.traces for stepper in steppers] == [2 * 2]


def test_accumulating_gives_the_update_of_the_joined_batch(lab, uncompiled):
    joined = lab.copy("joined")
    joined.train(2, batch_size=4)
    lab.train(2, batch_size=2, accumulate=2)
    for column in ("loss_mel", "loss_kl", "loss_fm", "loss_adv", "loss_disc", "grad_norm_g", "grad_norm_d"):
        np.testing.assert_allclose(lab.column(column), joined.column(column), rtol=1e-3)


def test_the_seed_decides_the_run_and_each_network_has_its_own_rate(lab, uncompiled):
    other = lab.copy("other")
    lab.train(1, seed=1)
    other.train(1, seed=2, learning_rate_d=1e-5)
    assert lab.column("loss_mel") != other.column("loss_mel")
    other.train(2, seed=2, learning_rate_d=1e-5)
    first, second = other.arrays(1), other.arrays(2)
    moves = {
        network: max(np.abs(second[key] - first[key]).max() for key in first if key.startswith(f"{network}:"))
        for network in ("generator", "discriminator")
    }
    assert moves == pytest.approx({"generator": 2e-3, "discriminator": 1e-5}, rel=0.2)


def test_validation_and_samples_keep_their_own_rhythms(lab, uncompiled):
    lab.train(11, validate_every_steps=4, sample_every_epochs=1, discriminator=False, learning_rate=1e-30)
    rows = lab.rows("validation")
    assert [row["step"] for row in rows] == ["4", "8", "11"]
    assert len({row["mel_l1"] for row in rows}) == 1  # The weights stood still, and the noise is fixed.
    names = sorted(path.stem for path in lab.run.samples.iterdir())
    assert names == ["clip1-real", *(f"clip1-step-{step:08d}" for step in (5, 10, 11))]


def test_with_no_length_it_chooses_one_and_says_so(lab, notices, uncompiled):
    lab.train(None, schedule="cosine", cosine_steps=2)
    assert len(lab.rows()) == 2
    assert any("No length was given, so training for 2 steps" in notice.text for notice in notices)


def test_limit_shortens_the_epoch(lab, cli, uncompiled):
    assert cli(*lab.arguments("--limit", 4, "--max-epochs", 1, "--json")).json["step"] == 2


def test_it_asks_which_dataset(lab, cli):
    assert "rvc-mlx preprocess" in cli("train", "--config", "40k.yaml").err
    shutil.copytree(lab.run.folder, lab.run.folder.with_name("joan"))
    for more in ([], ["--name", "nobody"]):
        failed = cli(*lab.arguments("--json", *more))
        assert failed.code == 1 and not failed.json["ok"]
        assert "billy, joan" in failed.json["error"] and "--name" in failed.json["error"]
    assert not (lab.root / "weights").exists()


def test_another_sample_rate_cuts_the_audio_again(lab, cli, uncompiled):
    rate = ["audio.sample_rate=24000", "audio.hop_samples=240", "model.upsample_rates=[16,15]"]
    done = cli(*lab.arguments("--max-steps", 1, "--json", *(word for s in rate for word in ("--set", s))))
    assert Voice.load(done.json["voice"]).sample_rate == 24000
    assert {Audio.load(clip).sample_rate for clip in lab.run.clips.iterdir()} == {24000}


def test_a_voice_of_the_same_name_is_not_lost(lab, uncompiled):
    theirs = lab.root / "weights" / "billy.npz"
    theirs.parent.mkdir()
    theirs.write_bytes(b"imported")
    lab.train(1)
    lab.train(2)
    assert sorted(path.name for path in theirs.parent.iterdir()) == ["billy-before-1.npz", "billy.npz"]
    assert theirs.with_name("billy-before-1.npz").read_bytes() == b"imported"
    assert json.loads(lab.run.training_record.read_text())["started_from"] == "scratch"


def test_one_writer_per_run(lab):
    with lab.run.lock(), pytest.raises(RvcError, match="Another rvc-mlx process"):
        lab.train(1)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_follows_float32_over_float32_weights(lab, uncompiled, precision):
    exact = lab.copy("exact")
    exact.train(12)
    lab.train(12, precision=precision, loss_scale=4)
    assert not lab.column("skipped").any()
    assert (lab.column("loss_mel") != exact.column("loss_mel")).all()
    for column in ("loss_mel", "loss_kl", "loss_disc"):
        assert lab.column(column).mean() == pytest.approx(exact.column(column).mean(), rel=0.02)
    assert {array.dtype for array in lab.arrays().values()} == {np.dtype(np.float32)}


def test_the_loss_scale_halves_on_overflow_grows_when_calm_and_is_resumed(lab, uncompiled):
    settings = {"precision": "float16", "loss_scale": 2**13, "loss_scale_growth_steps": 2, "max_bad_steps": 2}
    lab.train(9, **settings)
    lab.train(14, **settings)
    scales, skipped = lab.column("loss_scale"), lab.column("skipped").astype(bool)
    assert skipped[:2].all() and not skipped.all()
    np.testing.assert_array_equal(scales[1:][skipped[:-1]], scales[:-1][skipped[:-1]] / 2)
    assert set(scales[1:] / scales[:-1]) == {0.5, 1, 2}
