"""MLX networks and the STFT. Nothing here touches a file. Arrays are channels last: (B, T, C)."""
