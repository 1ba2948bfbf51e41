from rtdefect.cli import main

main()
