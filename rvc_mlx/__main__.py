from rvc_mlx.cli import main

main()
