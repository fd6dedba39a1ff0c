from corral.cli.main import main

main(prog_name="corral")
