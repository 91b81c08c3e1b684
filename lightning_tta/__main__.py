from lightning_tta.cli import main

main()
