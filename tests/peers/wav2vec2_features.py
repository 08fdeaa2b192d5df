"""transformers' hidden states for a clip, in float32 and float64: wav2vec2_features.py SAMPLES.npy OUT.npz"""

import sys

import numpy as np
import torch
from transformers import Wav2Vec2FeatureExtractor, Wav2Vec2Model

NAME = "facebook/wav2vec2-base-960h"
extractor = Wav2Vec2FeatureExtractor.from_pretrained(NAME)
inputs = extractor(np.load(sys.argv[1]), sampling_rate=16000, return_tensors="pt").input_values
model, states = Wav2Vec2Model.from_pretrained(NAME).eval(), {}
with torch.no_grad():
    for name, dtype in (("float32", torch.float32), ("float64", torch.float64)):
        outputs = model.to(dtype)(inputs.to(dtype), output_hidden_states=True)
        states[name] = torch.cat(outputs.hidden_states).numpy()
np.savez(sys.argv[2], **states)
