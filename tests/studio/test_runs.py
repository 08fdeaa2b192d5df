"""Training in other processes, as the studio starts, follows and stops it."""

import json
import os
import signal
import subprocess
import sys

import pytest

from rvc_mlx import Voice, preprocess, storage

pytestmark = pytest.mark.slow


def test_a_run_outlives_the_studio_and_the_next_one_takes_it_up(
    command, httpx, trainable, recordings, wait_for
):
    def run():
        return client.get("/page/runs/billy").json()

    with command() as (address, server), httpx.Client(base_url=address, trust_env=False) as client:
        drop = f"/page/drops/{client.post('/page/drops').json()}"
        for path in recordings.iterdir():
            client.put(drop, params={"path": path.name}, content=path.read_bytes())
        client.post(f"{drop}/train", json={"name": "billy", "options": {"config": "tiny.yaml"}})
        assert run()["state"] == "preparing"
        assert client.post("/page/runs/billy/resume", json={"options": {}}).status_code == 503
        os.killpg(server.pid, signal.SIGINT)  # As Ctrl-C does.
        assert server.wait(30) == 0 and json.load(server.stdout)["url"] == address
    assert not (trainable.studio / "temporary").exists()

    with command() as (address, _), httpx.Client(base_url=address, trust_env=False) as client:
        wait_for(lambda: run()["step"] > 7 or run()["error"])
        live = run()
        assert live["state"] == "training" and live["last_step"] == 100000 and live["seconds_left"] > 0
        assert [take["step"] for take in live["samples"]["clip1"][:2]] == [3, 6] and live["best_step"]
        for _ in range(2):  # An impatient second press must not cost the checkpoint.
            client.post("/page/runs/billy/stop")
        wait_for(lambda: run()["state"] == "stopped")
        saved = run()["saved_step"]
        assert saved == run()["step"]

        client.post("/page/runs/billy/resume", json={"options": {}})
        wait_for(lambda: run()["step"] > saved or run()["error"])
        os.kill(storage.lock_holder(trainable.run("billy").lock_file), signal.SIGKILL)
        wait_for(lambda: run()["state"] == "failed")
        assert "abruptly" in run()["error"]

        client.post("/page/runs/billy/resume", json={"options": {"max_steps": saved}})
        wait_for(lambda: run()["state"] not in ("preparing", "training"))
        assert (run()["state"], run()["step"]) == ("finished", saved)
        assert Voice.load(trainable.voice_path("billy")).origin["step"] == run()["best_step"]


def test_a_run_begun_in_a_terminal_shows_and_stops(client, send, trainable, recordings, wait_for):
    def run():
        return client.get("/page/runs/ann").json()

    preprocess(recordings, name="ann", config=trainable.root / "tiny.yaml", workspace=trainable.root)
    assert run()["state"] == "prepared" and client.post("/page/runs/ann/stop").status_code == 409
    for taken in ("ann", "billy"):
        assert client.post(f"{send({})}/train", json={"name": taken, "options": {}}).status_code == 409
    words = [sys.executable, "-m", "rvc_mlx", "train", "--config", "tiny.yaml"]
    with subprocess.Popen(words, cwd=trainable.root, stderr=subprocess.DEVNULL) as terminal:
        try:
            wait_for(lambda: run()["step"] > 1 or terminal.poll())
            assert run()["state"] == "training" and run()["charts"]
            client.post("/page/runs/ann/stop")
            assert terminal.wait(60) == 128 + signal.SIGTERM
        finally:
            terminal.kill()
    assert run()["state"] == "stopped" and run()["saved_step"] == run()["step"]


def test_a_failure_is_told_and_the_recordings_are_kept(client, send, trainable, wait_for):
    drop = send({"torn.wav": b"RIFF"})
    client.post(f"{drop}/train", json={"name": "ann", "options": {"config": "tiny.yaml"}})
    error = wait_for(lambda: client.get("/page/runs/ann").json()["error"])
    assert "torn.wav: It is not audio" in error and str(trainable.root) not in error
    assert (trainable.studio / "runs/ann/recordings/torn.wav").read_bytes() == b"RIFF"
