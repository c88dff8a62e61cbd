from nbray.cli import main

main(prog_name="nbray")
