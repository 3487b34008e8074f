from vlaprobe.cli import main

main(prog_name="vlaprobe")
