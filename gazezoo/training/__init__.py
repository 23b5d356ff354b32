"""Training gaze models, the landmarker and the detector from recipes."""
