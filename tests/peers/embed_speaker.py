"""embed_speaker.py SAMPLES.npy OUT.npy: Resemblyzer's embedding of 16 kHz samples, taken as they are."""

import sys

import numpy as np
from resemblyzer import VoiceEncoder

np.save(sys.argv[2], VoiceEncoder("cpu", verbose=False).embed_utterance(np.load(sys.argv[1])))
